"""A labelling plan for two files, which lives on disk beside its sheet.

For the sheet NAME.csv the plan is NAME.plan.json. It is written first and holds every label that was read, so the sheet
can always be made again from it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from dabounds.compute.arrays import Array
from dabounds.core.checks import check_choice
from dabounds.core.errors import Setting, WordedError
from dabounds.core.labels import label_text
from dabounds.core.losses import Loss, loss_for
from dabounds.core.storage import MODEL, check_output
from dabounds.labelling.plan import LabellingPlan, question_of, restore, state_of
from dabounds.labelling.plan_file import PLAN, SavedPlan
from dabounds.labelling.pool import Over
from dabounds.labelling.sheet import SHEET, LabelReader, Sheet
from dabounds.labelling.trained import ANSWERS, NAME, Answers
from dabounds.tables.domains import FILE_NAMES, Domains
from dabounds.tables.inputs import as_samples

_DEFAULTS = {"budget": 200, "rounds": 5, "over": "domain", "loss": None}
_MOST_NAMED_ROWS = 5


def _beside(sheet: Path, ending: str) -> Path:
    return sheet.with_suffix(f".{ending}")


def _plan_for(domains: Domains, settings: dict[str, Any], delta: float, seed: int) -> LabellingPlan:
    assert domains.outputs is not None
    source, target = as_samples(*domains.outputs, names=FILE_NAMES).parts.values()
    return LabellingPlan(
        "precomputed",
        source,
        domains.ys,
        target,
        budget=settings["budget"],
        rounds=settings["rounds"],
        over=settings["over"],
        loss=settings["loss"],
        by=domains.by and domains.by[1],
        features=(domains.source, domains.target) if domains.has_features else None,
        groups=domains.groups,
        delta=delta,
        rng=seed,
    )


def _with_a_trained_model(domains: Domains, sheet: Path, seed: int, inputs: list[Path]) -> Domains:
    answers_path = _beside(sheet, "answers.npz")
    model_path = _beside(sheet, "safetensors")
    check_output(answers_path, ANSWERS, inputs=inputs)
    check_output(model_path, MODEL, inputs=inputs)
    # The answers are written first, so a model without them is the user's own.
    if model_path.exists() and not answers_path.exists():
        raise FileExistsError(f"{model_path} exists, and pick would save its own model there; name another sheet")
    model, answers = Answers.train(domains, seed)
    answers.write(answers_path)
    model.save(model_path)
    return answers.as_outputs_of(domains)


@dataclass
class SheetPlan:
    """``domains`` are the files with the outputs of the model that is bounded, whether they held them or not.

    ``settings`` are those that the plan was started with. ``replaced`` lists each row whose label was changed, with the
    earlier one. ``notes`` tells the user what was made of the sheet.
    """

    domains: Domains
    plan: LabellingPlan
    sheet: Sheet
    settings: dict[str, Any]
    replaced: list[list[Any]]
    notes: list[str]

    @staticmethod
    def start(
        domains: Domains, path: Path, given: dict[str, Any], *, delta: float, seed: int, inputs: list[Path]
    ) -> SheetPlan:
        """``given`` holds the settings that the user named, and ``inputs`` the two files."""
        if path.suffix.lower() != ".csv":
            raise ValueError(f"the sheet is written as CSV, so name it {path.with_suffix('.csv')}")
        check_output(path, SHEET, inputs=inputs)
        if path.exists() and path.stat().st_size:
            raise FileExistsError(
                f"{path} exists, but its plan {_beside(path, 'plan.json')} does not; put the plan back beside it, or "
                "name a new sheet"
            )
        check_output(_beside(path, "plan.json"), PLAN, inputs=inputs)
        settings = _DEFAULTS | given | {"is_trained": domains.outputs is None}
        check_choice(settings["over"], "over", get_args(Over))
        if settings["is_trained"]:
            if loss_for(settings["loss"], domains.ys).is_numeric:
                raise WordedError(
                    "the labels are measurements, so name your model's output with ", Setting("prediction")
                )
            domains = _with_a_trained_model(domains, path, seed, inputs)
        return SheetPlan(domains, _plan_for(domains, settings, delta, seed), Sheet(path, {}, []), settings, [], [])

    @staticmethod
    def exists(path: Path) -> bool:
        return _beside(path, "plan.json").exists()

    @staticmethod
    def open(domains: Domains, path: Path, given: dict[str, Any], *, delta: float) -> SheetPlan:
        """The plan beside the sheet, with the sheet's labels added to it. Nothing is written.

        ``given`` holds the settings that the user named. Only the loss may differ, once the plan is finished.
        """
        plan_path = _beside(path, "plan.json")
        if not plan_path.exists():
            raise ValueError(f"{path} has no plan {plan_path} beside it; `dabounds pick` writes the two together")
        stored = SavedPlan.read(plan_path).of_sheet
        if not stored:
            raise ValueError(f"{plan_path} was saved from Python, and not by `dabounds pick`")
        settings = stored["settings"]
        for name, value in given.items():
            if name != "loss" and value != settings[name]:
                advice = "; to change that, name a new sheet"
                raise WordedError(f"{path} was started with ", Setting(name, settings[name]), advice)
        if settings["is_trained"] != (domains.outputs is None):
            model = "a model that pick trained" if settings["is_trained"] else "your own model's saved output"
            outputs = Setting("prediction"), ", ", Setting("score"), " or ", Setting("scores")
            raise WordedError(f"{path} was started for {model}; give the same ", *outputs, " as then")
        if settings["is_trained"]:
            domains = Answers.read(_beside(path, "answers.npz")).as_outputs_of(domains)

        plan = _plan_for(domains, settings, delta, 0).resume(plan_path)
        opened = SheetPlan(domains, plan, Sheet.read(path), settings, stored["replaced"], [])
        opened._take_labels()
        if given.get("loss", settings["loss"]) != settings["loss"]:
            opened.plan = _plan_for(domains, settings | given, delta, 0)
            restore(opened.plan, state_of(plan), plan_path)
        return opened

    @property
    def loss(self) -> Loss:
        return question_of(self.plan).evaluation.loss

    @property
    def model_name(self) -> str:
        return NAME if self.settings["is_trained"] else "precomputed"

    @property
    def model_path(self) -> Path:
        return _beside(self.sheet.path, "safetensors")

    @property
    def classes(self) -> Array:
        """There are none in regression."""
        return question_of(self.plan).evaluation.classes

    @property
    def n_rounds_drawn(self) -> int:
        return len(state_of(self.plan).weights)

    @property
    def waiting(self) -> list[int]:
        """The rows of a round that has been drawn, and none of which has been answered."""
        return state_of(self.plan).drawn[len(self.plan.labels) :]

    @property
    def skipped(self) -> list[int]:
        return [row for row, label in self.plan.labels.items() if label is None]

    def _take_labels(self) -> None:
        """An empty cell erases nothing."""
        classes = self.classes
        earlier = {row: label for row, label in self.plan.labels.items() if label is not None}
        answers = self.sheet.answers(LabelReader(classes), list(earlier.values()))
        if strangers := sorted(set(answers) - set(state_of(self.plan).drawn)):
            raise ValueError(
                f"{self.sheet.path} labels row {strangers[0] + 1}, which its plan did not draw; only drawn rows can "
                "count, so take that line out"
            )
        answers = {row: label for row, label in answers.items() if label is not None or row not in earlier}
        changed = [row for row, label in answers.items() if earlier.get(row, label) != label]
        self.replaced = [*self.replaced, *([row, earlier[row]] for row in changed)]
        if changed:
            changes = (f"{row + 1} from {earlier[row]} to {answers[row]}" for row in changed[:_MOST_NAMED_ROWS])
            self.notes.append(
                f"The sheet changes {len(changed)} earlier labels (row {', row '.join(changes)}). The plan keeps a "
                "record of the earlier ones."
            )
        if len(classes) and (new := sorted(set(answers.values()) - {None, *classes.tolist()})):
            self.notes.append(
                f"The source lacks the labels {', '.join(map(label_text, new))}, so the model misses them."
            )
        if answers:
            self.plan.add(list(answers.values()), rows=list(answers))

    def save(self) -> None:
        """The plan alone."""
        of_sheet = {"settings": self.settings, "replaced": self.replaced}
        replace(state_of(self.plan), of_sheet=of_sheet).write(_beside(self.sheet.path, "plan.json"))

    def _refuse_to_lose(self, other: Sheet) -> None:
        labels = self.plan.labels
        for row, label in other.answers(LabelReader(self.classes), list(labels.values())).items():
            if label not in (None, labels.get(row)) and [row, label] not in self.replaced:
                raise ValueError(
                    f"{other.path} gives row {row + 1} a label that {self.sheet.path} lacks; run pick with "
                    f"{other.path} first"
                )

    def write_next_round(self) -> Path:
        """Draws a round unless one is waiting, and puts every drawn row on the sheet. Returns the sheet's path.

        A workbook is only read. The rows then go into the CSV file beside it.
        """
        path = self.sheet.path.with_suffix(".csv") if self.sheet.path.suffix.lower() != ".csv" else self.sheet.path
        check_output(path, SHEET)
        if path != self.sheet.path:
            self._refuse_to_lose(Sheet.read(path))
        self.plan.next_rows()
        self.save()
        labels = self.plan.labels
        on_sheet = set(self.sheet.rows)
        rows = sorted(set(state_of(self.plan).drawn) - on_sheet, key=lambda row: (row not in labels, row))
        is_erased = any(not text and labels.get(row) is not None for row, text in self.sheet.lines)
        if rows or is_erased:
            self.sheet.write(path, rows, self.domains.target_cells, labels)
        return path
