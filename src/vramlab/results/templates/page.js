// The filters, which apply to every part of the page.

const part = (id) => document.getElementById(id);
const chosen = { outcomes: new Set(), box: null };
const FACETS = {
  target: (item) => item.target,
  GPUs: (item) => item.kind + item.cell.runtime,
  ...Object.fromEntries(data.axes.map((axis) => [axis.replaceAll("_", " "), (item) => item.cell.words[axis]])),
};

const selects = Object.entries(FACETS).flatMap(([name, valueOf]) => {
  const values = [...new Set(cases.map(valueOf))].filter(Boolean).sort();
  if (values.length < 2) return [];
  const select = make("select", { name, ariaLabel: name, onchange: draw },
    make("option", { value: "" }, name), ...values.map((value) => make("option", { value }, value)));
  return [{ select, valueOf }];
});
const boxChip = make("button", { type: "button", className: "chosen", onclick: () => chooseBox(null) });
part("choices").append(...selects.map(({ select }) => select), make("button", { type: "reset" }, "Clear"));

const labelsOf = (item) => (item.extra.disputed ? [item.outcome, "disputed"] : [item.outcome]);
const everyLabel = new Set(cases.flatMap(labelsOf));
const outcomeButtons = [...WORST_FIRST, "disputed"].filter((name) => everyLabel.has(name)).map((name) => {
  const onclick = () => {
    if (!chosen.outcomes.delete(name)) chosen.outcomes.add(name);
    draw();
  };
  return make("button", { type: "button", className: `tag ${name}`, name, onclick });
});
part("outcomes").append(...outcomeButtons, boxChip);

function chooseBox(choice) {
  chosen.box = choice;
  draw();
  if (choice) {
    const first = ["findings", "known", "cases"].map(part).find((section) => !section.hidden);
    scrollTo(0, first.offsetTop - part("filters").offsetHeight - 12);
  }
}

function matching() {
  const words = part("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const active = selects.filter(({ select }) => select.value).map((f) => [f.select.value, f.valueOf]);
  const textOf = (item) => (item.searched ??=
    `${item.test}${item.idEnd} ${item.target} ${item.rule} ${item.message}`.toLowerCase());
  return cases.filter((item) => active.every(([value, valueOf]) => valueOf(item) === value)
    && words.every((word) => textOf(item).includes(word)));
}

function isInBox(item) {
  const { target, vendor, row, split } = chosen.box;
  return item.target === target && item.cell.vendor === vendor && rowName(item.cell, split) === row;
}

function drawFilters(items) {
  for (const button of outcomeButtons) {
    const isFlag = button.name === "disputed";
    const own = items.filter((item) => (isFlag ? item.extra.disputed : item.outcome === button.name));
    button.textContent = `${number(own.length)} ${isFlag ? "in disagreement" : button.name}`;
    button.setAttribute("aria-pressed", chosen.outcomes.has(button.name));
  }
  for (const { select } of selects) select.classList.toggle("chosen", Boolean(select.value));
  const { target, vendor, row } = chosen.box ?? {};
  boxChip.hidden = !chosen.box;
  boxChip.textContent = chosen.box ? `${target} in ${vendor}, ${row} ×` : "";
}

function draw() {
  let items = matching();
  drawFilters(chosen.box ? items.filter(isInBox) : items);
  if (chosen.outcomes.size) {
    items = items.filter((item) => labelsOf(item).some((name) => chosen.outcomes.has(name)));
  }
  drawGrid(part("grid"), items, part("split").checked, chooseBox);
  if (chosen.box) items = items.filter(isInBox);

  const failures = items.filter((item) => item.extra.finding);
  drawFindings(part("findings"), failures.filter((item) => item.outcome !== "known-failure"));
  drawFindings(part("known"), failures.filter((item) => item.outcome === "known-failure"));
  drawPlots(part("plots"), items.filter((item) => item.extra.series));
  drawList(part("cases"), items, caseRow, 50, `${number(items.length)} of ${number(cases.length)}`);
}

part("search").oninput = part("split").onchange = draw;
part("filters").onsubmit = (event) => event.preventDefault();
part("filters").onreset = () => {
  for (const field of [part("search"), ...selects.map(({ select }) => select)]) field.value = "";
  chosen.outcomes.clear();
  chooseBox(null);
};
draw();
