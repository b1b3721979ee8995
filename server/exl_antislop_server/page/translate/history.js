// What can be undone. Undoing a step leaves whatever was typed or opened after it.

import { changed, say } from "../core/state.js";

const MOST_STEPS = 200;
const steps = [];

export const canUndo = () => steps.length > 0;
export const forgetSteps = () => void (steps.length = 0);
export const keptForUndo = () => steps.flatMap((step) => step.kept);

/** The changes that one action makes. */
export class Step {
  reverts = [];
  kept = []; // what it took out of a list

  constructor(name) {
    this.name = name;
  }

  /** Set fields of an object. One that is undefined is removed. */
  change(target, changes) {
    const before = Object.fromEntries(Object.keys(changes).map((name) => [name, target[name]]));
    assign(target, changes);
    const fieldsNow = () => JSON.stringify(Object.keys(changes).map((name) => target[name]));
    const after = fieldsNow();
    this.#add(() => fieldsNow() === after && assign(target, before));
  }

  /** Replace the list that is `owner[name]`. */
  arrange(owner, name, items) {
    const before = owner[name];
    const added = new Map(items.filter((item) => !before.includes(item)).map((item) => [item, JSON.stringify(item)]));
    const after = [...items];
    this.kept.push(...before.filter((item) => !items.includes(item)));
    owner[name] = items;
    this.#add(() => {
      const now = owner[name];
      const isNewer = (item) => !before.includes(item) && added.get(item) !== JSON.stringify(item);
      owner[name] = [...before.filter((item) => now.includes(item) || !after.includes(item)), ...now.filter(isNewer)];
    });
  }

  /** Say what was done, with a button that undoes it. */
  offerUndo(lines) {
    say(lines, { action: this.reverts.length ? { label: "Undo", run: () => undo(this) } : null });
  }

  #add(revert) {
    if (!this.reverts.length && steps.push(this) > MOST_STEPS) steps.shift();
    this.reverts.push(revert);
    changed("chapter");
  }
}

export function undo(step = steps.at(-1)) {
  if (!steps.includes(step)) return;
  steps.splice(steps.indexOf(step), 1);
  step.reverts.toReversed().forEach((revert) => revert());
  say(`Undone: ${step.name}.`);
  changed("chapter", "form");
}

function assign(target, fields) {
  for (const [name, value] of Object.entries(fields)) {
    if (value === undefined) delete target[name];
    else target[name] = value;
  }
}
