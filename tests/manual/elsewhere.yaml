# The commands in the manual's blocks that test_commands.py does not run. Each names the file that
# does run it, and the test or step there.

pip install nox: [.ci/run, pip install --quiet nox]
pip install .: [.github/workflows/ci.yml, "run: pip install ."]
pip install . comfy-aimdo==0.4.15: [.ci/run, nox --install-only -s tests]
nox -s tests: [.ci/run, nox -R -s tests]
nox -s package: &package [.ci/run, nox -s package]
pip install dist/vramlab-*-manylinux*.whl: *package
nox -s bench*: [.github/workflows/slow.yml, "{session: bench}"]
nox -s corpus: [.github/workflows/slow.yml, "{session: corpus}"]

# Over virtual libraries.
nox -s cuda: [tests/torch_entry/test_sessions.py, test_cuda_uses_the_machines_torch]
nox -s rocm: [tests/torch_entry/test_sessions.py, test_rocm_fills_an_idle_card]
nox -s bundle: &bundle [tests/torch_entry/test_bundle.py, test_it_surveys_with_nothing_but_python]
python3 vramlab-bundle.pyz: *bundle
vramlab survey: &survey [tests/survey/test_surveying.py, test_a_whole_survey_agrees]
vramlab compare vramlab-survey.json: *survey

# That test reads these, and the script that they call, from the page.
git bisect start BAD GOOD: &bisect [tests/repro/test_bisect_recipe.py, test_bisect_finds_the]
git bisect run sh ../bisect.sh *: *bisect
"#!/bin/sh*vramlab-bisect*": *bisect

# On a runtime that `nox -s hip` fetches, in place of /opt/rocm. The workflow runs every target.
vramlab run --hip-runtime /opt/rocm: [.ci/run, --envdir .nox/borrowed -s hip]
vramlab exec --machine mi300x --hip-runtime /opt/rocm --check -- ./my_program:
  [tests/real_hip/test_launching.py, test_check_sees_a_linked_program]
nox -s hip -- --from * --target driver --out hip-*:
  [.github/workflows/slow.yml, 'nox -s hip -- --from "$SOURCE"']
