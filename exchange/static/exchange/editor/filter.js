// Draws a filter as rows of field, operator and value: one group for the objects, and one for each narrowed list.
"use strict";
{
  const { build, describe, lookups, valueInputs, startingValue } = exchangeEditor;

  class Filter {
    #groups = [];
    #shown;

    constructor(element, settings) {
      Object.assign(this, { element, settings });
    }

    async draw(top) {
      const levels = top.all.filter((level) => level === top || level.isList);
      this.levels = levels;
      // Redraws only if the filter or the levels have changed, since the rows may be half filled in.
      if (this.#shown === this.#state) {
        return;
      }
      const state = (this.#shown = this.#state);
      const filter = this.settings.object("filter");
      if (!filter) {
        return this.element.replaceChildren(verbatim(this.settings.inputs.filter.value));
      }
      const owner = (key) => levels.find(({ prefix }) => prefix === key.slice(0, key.lastIndexOf(".") + 1)) ?? top;
      const groups = await Promise.all(
        levels.map(async (level) => {
          const own = Object.entries(filter).filter(([key]) => owner(key) === level);
          const entries = own.map(([key, value]) => [key.slice(level.prefix.length), value]);
          const kind = level === top ? "objects" : "list";
          return this.#drawn(level, entries) ?? { level, kind, terms: await lookups.read(level.model, entries) };
        }),
      );
      if (state === this.#shown) {
        this.#groups = groups;
        this.#show(groups);
      }
    }

    // The group that already shows these entries. It is kept, since it may also have a half-written row.
    #drawn({ prefix, model }, entries) {
      const group = this.#groups.find(({ level }) => level.prefix === prefix && level.model === model);
      const isSame = group && JSON.stringify(lookups.write(group.terms)) === JSON.stringify(Object.fromEntries(entries));
      return isSame ? group : null;
    }

    // A kept group is not moved, or it would lose the focus.
    #show(groups) {
      const isWhole = (group) => group.kind === "objects" || group.terms.length > 0;
      const elements = groups.map((group) => group.element ?? (isWhole(group) ? this.#whole(group) : this.#offer(group)));
      [...this.element.children].filter((child) => !elements.includes(child)).forEach((child) => child.remove());
      elements.forEach((element, index) => {
        if (this.element.children[index] !== element) {
          this.element.insertBefore(element, this.element.children[index] ?? null);
        }
      });
    }

    get #state() {
      return JSON.stringify([this.settings.inputs.filter.value, this.levels.map((one) => one.prefix + one.model)]);
    }

    #save = () => {
      const entries = this.#groups.flatMap(({ level, terms }) =>
        Object.entries(lookups.write(terms)).map(([key, value]) => [level.prefix + key, value]),
      );
      this.settings.setObject("filter", Object.fromEntries(entries));
      this.#shown = this.#state;
    };

    #offer(group) {
      const { root } = build("narrow");
      root.textContent = root.dataset.text.replace("{}", group.level.prefix.slice(0, -1));
      root.addEventListener("click", () => {
        const element = this.#whole(group);
        root.replaceWith(element);
        element.querySelector("[data-part=condition]").click();
      });
      return (group.element = root);
    }

    #whole(group) {
      const element = this.#group(group, group.level, () => {
        group.terms.length = 0;
        const offer = this.#offer(group);
        element.replaceWith(offer);
        offer.focus();
        this.#save();
      });
      return (group.element = element);
    }

    #group(group, level, remove) {
      const parts = build("group");
      parts.title.textContent = parts.title.dataset[group.kind].replace("{}", level.prefix.slice(0, -1));
      parts.root.setAttribute("aria-label", parts.title.textContent);
      parts.root.dataset.kind = group.kind;
      parts.remove.hidden = group.kind === "objects";
      parts.remove.addEventListener("click", remove);
      parts[group.kind === "any" ? "any" : "all"].hidden = true;

      const show = (term) => {
        const drop = () => {
          group.terms.splice(group.terms.indexOf(term), 1);
          element.remove();
          parts.condition.focus();
          this.#save();
        };
        const element = term.kind ? this.#group(term, level, drop) : this.#condition(term, drop);
        return parts.terms.appendChild(element);
      };
      group.terms.forEach(show);
      for (const kind of ["condition", "any", "all", "not"]) {
        parts[kind].addEventListener("click", async () => {
          const condition = { steps: [{ model: await describe(level.model), name: "" }] };
          group.terms.push(kind === "condition" ? condition : { kind, terms: [condition] });
          show(group.terms.at(-1)).querySelector("select").focus();
        });
      }
      return parts.root;
    }

    #condition(term, drop) {
      const { root, inputs, remove } = build("condition");
      const draw = () => {
        const focused = [...inputs.children].indexOf(document.activeElement);
        const steps = term.steps.map((_step, index) => stepSelect(term, index, changed));
        inputs.replaceChildren(...steps, ...(term.field ? [operatorSelect(term, changed), valueInputs(term, this.#save)] : []));
        inputs.children[focused]?.focus();
      };
      const changed = () => {
        delete term.key; // The stored spelling, such as "category" for its column, no longer holds.
        draw();
        this.#save();
      };
      remove.addEventListener("click", drop);
      if (term.verbatim) {
        inputs.append(verbatim(term.verbatim.map((part) => JSON.stringify(part)).join(": ")));
      } else {
        draw();
      }
      return root;
    }
  }

  function verbatim(text) {
    const { root, json } = build("verbatim");
    json.textContent = text;
    return root;
  }

  function stepSelect(term, index, changed) {
    const { root, fields, relations } = build("step");
    const { model, name } = term.steps[index];
    fields.append(...lookups.columns(model).map((field) => new Option(field.attname)));
    relations.append(...lookups.crossings(model).map((one) => new Option(`${one.lookup} ›`, one.lookup)));
    root.value = name;
    root.addEventListener("change", async () => {
      const chosen = root.value;
      const relation = lookups.crossings(model).find((one) => one.lookup === chosen);
      const next = relation ? [{ model: await describe(relation.model), name: "" }] : [];
      if (root.value === chosen) {
        term.steps.splice(index, Infinity, { model, name: chosen }, ...next);
        term.field = lookups.columns(model).find((field) => field.attname === chosen);
        term.operator = term.field && lookups.operators(term.field)[0];
        term.value = term.field && startingValue(term);
        changed();
      }
    });
    return root;
  }

  function operatorSelect(term, changed) {
    const { root } = build("operator");
    const offered = lookups.operators(term.field);
    [...root.options].filter((option) => !offered.includes(option.value)).forEach((option) => option.remove());
    root.value = term.operator;
    root.addEventListener("change", () => {
      term.operator = root.value;
      term.value = startingValue(term, term.value);
      changed();
    });
    return root;
  }

  Object.assign(exchangeEditor, { Filter });
}
