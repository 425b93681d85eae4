// From a filter's JSON to the terms that the rows show, and back.
//
// A term is a group {kind, terms}, a condition {steps, field, operator, value}, or {verbatim: [key, value]}
// for what no row can show. A step is {model, name}: the description of a model, and what is chosen in it.
"use strict";
{
  const { describe, isObject } = exchangeEditor;
  const MOST_VALUES = 30;
  const ORDERED = ["exact", "in", "gt", "gte", "lt", "lte", "range", "isnull"];
  const OPERATORS = {
    boolean: ["exact", "isnull"],
    text: ["exact", "in", "iexact", "contains", "icontains", "startswith", "endswith", "regex", "isnull"],
    json: ["isnull"],
    other: ["exact", "in", "isnull"],
  };

  function operators(field) {
    if (field.secret) {
      return ["isnull"];
    }
    return field.choices.length && field.kind === "text" ? OPERATORS.other : (OPERATORS[field.kind] ?? ORDERED);
  }

  // A foreign key is offered under its column's name, so that its own name can lead into the related model.
  const columns = (model) => model.fields.filter((field) => field.kind !== "links");
  const crossings = (model) => model.relations.filter((relation) => !relation.refusal);

  async function condition(label, key, value) {
    const names = key.split("__");
    const steps = [];
    for (let model = await describe(label); names.length; ) {
      const name = names.shift();
      const relation = crossings(model).find((one) => one.lookup === name);
      const field = columns(model).find((one) => one.attname === name || one.name === name);
      if (relation && !(field && (names.length === 0 || (names.length === 1 && ORDERED.includes(names[0]))))) {
        steps.push({ model, name });
        model = await describe(relation.model);
        continue;
      }
      const operator = names.join("__") || "exact";
      const fits = field && operators(field).includes(operator) && suits(operator, value);
      return fits ? { steps: [...steps, { model, name: field.attname }], field, operator, value, key } : null;
    }
    return null;
  }

  function suits(operator, value) {
    const isPlain = (one) => typeof one !== "object" && !String(one).includes("\n");
    if (operator === "in" || operator === "range") {
      const [least, most] = operator === "in" ? [1, MOST_VALUES] : [2, 2];
      return Array.isArray(value) && value.length >= least && value.length <= most && value.every(isPlain);
    }
    return isPlain(value);
  }

  async function readTerm(label, key, value) {
    const isFilter = (one) => isObject(one) && Object.keys(one).length && !Object.keys(one).join().includes(".");
    if (key === "not" && isFilter(value)) {
      return { kind: "not", terms: await read(label, Object.entries(value)) };
    }
    if (key === "any" && Array.isArray(value) && value.length && value.every(isFilter)) {
      const branches = await Promise.all(value.map((one) => read(label, Object.entries(one))));
      return { kind: "any", terms: branches.map((terms) => (terms.length > 1 ? { kind: "all", terms } : terms[0])) };
    }
    return (await condition(label, key, value)) ?? { verbatim: [key, value] };
  }

  const read = (label, entries) => Promise.all(entries.map(([key, value]) => readTerm(label, key, value)));

  // Turns terms into a filter's JSON. Blank conditions and empty groups are left out.
  function write(terms) {
    const filter = {};
    for (const term of terms) {
      if (term.verbatim) {
        join(filter, ...structuredClone(term.verbatim));
      } else if (term.field) {
        const names = [...term.steps.map((step) => step.name), ...(term.operator === "exact" ? [] : [term.operator])];
        join(filter, term.key ?? names.join("__"), term.value);
      } else if (term.steps?.length > 1) {
        // The condition ends at a relation. It is written anyway, so that saving fails instead of sending too much.
        join(filter, term.steps.map((step) => step.name).join("__"), "");
      } else if (term.kind === "all") {
        Object.entries(write(term.terms)).forEach((entry) => join(filter, ...entry));
      } else if (term.kind) {
        const parts = term.kind === "any" ? term.terms.map((one) => write([one])) : [write(term.terms)];
        const filled = parts.filter((part) => Object.keys(part).length);
        if (filled.length) {
          join(filter, term.kind, term.kind === "any" ? filled : filled[0]);
        }
      }
    }
    return filter;
  }

  // An object holds a key once. A second term with that key goes into each branch of "any", which means the same.
  function join(filter, key, value) {
    if (Object.hasOwn(filter, key)) {
      (filter.any ??= [{}]).forEach((branch) => join(branch, key, structuredClone(value)));
    } else {
      filter[key] = value;
    }
  }

  exchangeEditor.lookups = { operators, columns, crossings, read, write };
}
