// The failures, the plots and the cases, each drawn a page at a time.

const PLACES_SHOWN = 4;

function command(text) {
  const line = make("pre", {}, text);
  const button = make("button", { type: "button" }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(line);
    await navigator.clipboard?.writeText(text);
    button.textContent = navigator.clipboard ? "Copied" : "Selected";
  };
  return make("div", { className: "command" }, line, button);
}

function folded(summary, lines) {
  return make("details", {}, make("summary", {}, summary), make("pre", {}, lines));
}

function listed(names, noun) {
  const distinct = [...new Set(names)];
  if (distinct.length <= PLACES_SHOWN) return distinct.length && make("pre", {}, distinct.join("\n"));
  return folded(counted(distinct.length, noun), distinct.join("\n"));
}

/** What is known of a case, with the rows of `more` before its command. */
function facts(item, more) {
  const text = (name) => data.texts[item.extra.texts?.[name] ?? 0];
  const lines = (words) => words && make("pre", {}, words);
  const link = text("link") && make("a", { href: text("link"), rel: "noreferrer" }, text("link"));
  const rows = [
    ["Promise", item.rule],
    ["Check", text("rule")],
    ["Expected", lines(text("expected"))],
    ["Observed", lines(text("observed"))],
    ["Message", !text("observed") && lines(item.message)],
    ["Known", text("reason") && make("span", {}, text("reason"), " ", link)],
    ...more,
    ["Traceback", text("traceback") && folded("show", text("traceback"))],
    ["Rerun", item.rerun && command(item.rerun.replaceAll("\0", () => item.test))],
  ].filter(([, value]) => value);
  return make("dl", {}, ...rows.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
}

function finding(items) {
  const [first] = items;
  const heading = make("h3", {}, outcomeTag(first), make("span", {}, first.target),
    make("code", {}, first.test), make("small", {}, counted(items.length, "case")));
  const others = items.map((item) => item.test).filter((test) => test !== first.test);
  const more = [["Also", listed(others, "other test")], ["Cells", listed(items.map(placeOf), "cell")]];
  return make("article", { className: `panel finding ${first.outcome}` }, heading, facts(first, more));
}

function caseRow(item) {
  const flag = item.extra.disputed && make("span", { className: "tag disputed" }, "≠");
  const summary = make("summary", {}, outcomeTag(item), make("span", {}, item.target),
    make("code", {}, item.test || "every case"), make("small", {}, placeOf(item), " ", flag));
  const row = make("details", { className: "case" }, summary);
  row.addEventListener("toggle", () => row.append(facts(item, [
    ["Id", item.test && make("code", {}, item.test + item.idEnd)],
    ["Run", item.source && `${item.source}, ${item.seconds} s`],
    ["Memory", item.extra.series && figure(item)],
  ])), { once: true });
  return row;
}

function drawPages(list, items, draw, pageSize) {
  const more = make("button", { className: "more" });
  let shown = 0;
  more.onclick = () => {
    more.before(...items.slice(shown, shown + pageSize).map(draw));
    shown += pageSize;
    more.hidden = shown >= items.length;
    more.textContent = `Show more (${number(items.length - shown)} left)`;
  };
  list.replaceChildren(more);
  more.onclick();
}

function drawList(section, items, draw, pageSize, count) {
  drawPages(section.querySelector("div"), items, draw, pageSize);
  section.querySelector("h2 span").textContent = count;
  section.hidden = !items.length && section.id !== "cases";
}

function drawFindings(section, failures) {
  const found = [...groupBy(failures, (item) => item.extra.finding).values()];
  const spread = `${counted(found.length, "kind")} in ${counted(failures.length, "case")}`;
  drawList(section, found, finding, 10, spread);
}

/** A failure's plot stays open even if flat, since that rules out a leak. */
function drawPlots(section, items) {
  const folds = groupBy(items, (item) => !item.extra.finding && isFlat(item.extra.series));
  const [open = [], flat = []] = [folds.get(false), folds.get(true)];
  drawList(section, open, figure, 6, "change since the first reading");
  section.hidden = !items.length;
  const fold = section.querySelector("#flat");
  fold.hidden = !flat.length;
  fold.querySelector("summary").textContent =
    `${counted(flat.length, "flat plot")} (within ${size(FLAT_SPAN_BYTES)}, and no failure)`;
  drawPages(fold.querySelector("div"), flat, figure, 6);
}
