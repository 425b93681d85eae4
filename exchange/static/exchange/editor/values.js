// The inputs for a condition's value, which suit its field and operator.
"use strict";
{
  const { build } = exchangeEditor;
  const INPUTS = { date: "date", datetime: "datetime-local", time: "time" };

  const isYesOrNo = ({ field, operator }) => operator === "isnull" || field.kind === "boolean";
  const blank = (term) => (isYesOrNo(term) ? true : (term.field.choices[0]?.[0] ?? ""));

  // The value to show after the operator has changed. It keeps what was typed, where that still fits.
  function startingValue(term, previous) {
    const kept = isYesOrNo(term) || typeof previous === "boolean" ? [] : [previous ?? []].flat();
    const [first = blank(term), second = blank(term)] = kept;
    return { in: kept.length ? kept : [first], range: [first, second] }[term.operator] ?? first;
  }

  function select(choices, value, set) {
    const all = choices.some(([one]) => one === value) ? choices : [...choices, [value, JSON.stringify(value)]];
    const control = document.createElement("select");
    control.append(...all.map(([one, text]) => new Option(text, one, false, one === value)));
    control.addEventListener("input", () => set(all[control.selectedIndex][0]));
    return control;
  }

  function input(kind, value, set) {
    const control = Object.assign(document.createElement("input"), { type: INPUTS[kind] ?? "text", value });
    if (control.value !== String(value)) {
      Object.assign(control, { type: "text", value }); // Such as a time with its zone.
    }
    const isNumeric = kind === "number" || kind === "decimal";
    control.classList.toggle("exchange-number", isNumeric);
    control.addEventListener("input", () => {
      const text = isNumeric ? control.value.trim().replace(",", ".") : control.value;
      // A decimal and a very long integer stay text, which loses no digit.
      const isNumber = kind === "number" && text !== "" && Math.abs(text) <= Number.MAX_SAFE_INTEGER;
      set(isNumber ? Number(text) : text);
    });
    return control;
  }

  function valueInputs(term, changed) {
    const { root, fewer, more } = build("values");
    const { label, yes, no } = root.dataset;
    const choices = isYesOrNo(term) ? [[true, yes], [false, no]] : term.field.choices;
    const isList = Array.isArray(term.value);
    const values = isList ? term.value : [term.value];
    const controls = values.map((value, index) => {
      const set = (typed) => {
        values[index] = typed;
        term.value = isList ? values : typed;
        changed();
      };
      const control = choices.length ? select(choices, value, set) : input(term.field.kind, value, set);
      control.setAttribute("aria-label", isList ? `${label} ${index + 1}` : label);
      return control;
    });
    const resize = (value) => {
      term.value = value;
      const fresh = valueInputs(term, changed);
      root.replaceWith(fresh);
      [...fresh.querySelectorAll("input, select")].at(-1).focus();
      changed();
    };
    more.hidden = term.operator !== "in";
    fewer.hidden = more.hidden || values.length === 1;
    more.addEventListener("click", () => resize([...values, blank(term)]));
    fewer.addEventListener("click", () => resize(values.slice(0, -1)));
    root.prepend(...controls);
    return root;
  }

  Object.assign(exchangeEditor, { valueInputs, startingValue });
}
