// One level of a message: what the settings say of it, and how a tick changes them. It follows mapping/tree.py.
"use strict";
{
  const { describe } = exchangeEditor;
  const LISTS = ["key_fields", "fields", "exclude", "children", "related", "watched_fields"];

  class Level {
    // Loads a level, and into `below` the levels that it embeds, by their relations' names.
    static async load(settings, model, prefix = "", relation = null) {
      const level = Object.assign(new Level(), await describe(model), { settings, model, prefix, relation });
      const embedded = level.relations.filter((one) => !one.refusal && level.embeds(one));
      const load = async (one) => [one.name, await Level.load(settings, one.model, `${prefix}${one.name}.`, one)];
      level.below = new Map(await Promise.all(embedded.map(load)));
      return level;
    }

    get all() {
      return [this, ...[...this.below.values()].flatMap((level) => level.all)];
    }

    get isListed() {
      return this.settings.names("fields").some((path) => this.#owns(path));
    }

    get isList() {
      return this.relation?.many || this.settings.names("children").includes(this.prefix.slice(0, -1));
    }

    // An embedded many-to-many relation takes the place of its list of ids.
    get columns() {
      return this.fields.filter((field) => field.kind !== "links" || !this.below.has(field.name));
    }

    // The paths of the fields and relations that the message has at this level.
    get sent() {
      const names = this.columns.filter((field) => this.sends(field)).map((field) => field.attname);
      return [...names, ...this.below.keys()].map((name) => this.prefix + name);
    }

    // Paths in the settings that this level does not have, as after a deploy that removed a field.
    get strays() {
      const known = [...this.fields.flatMap((field) => field.spellings), ...this.below.keys()];
      const objects = ["mask", "rename"].flatMap((setting) => Object.keys(this.settings.object(setting) ?? {}));
      const paths = new Set([...LISTS.flatMap((setting) => this.settings.names(setting)), ...objects]);
      return [...paths].filter((path) => {
        const [name, ...rest] = path.slice(this.prefix.length).split(".");
        return path.startsWith(this.prefix) && !(rest.length ? this.below.has(name) : known.includes(name));
      });
    }

    needsListing(field) {
      return field.password || (field.kind === "links" && this.prefix !== "");
    }

    sends(field) {
      const has = (setting) => this.settings.names(setting).some((path) => this.#paths(field).includes(path));
      return !has("exclude") && (this.isListed ? has("fields") : !this.needsListing(field));
    }

    embeds({ name }) {
      const path = this.prefix + name;
      const [fields, ...embedded] = ["fields", "children", "related"].map((setting) => this.settings.names(setting));
      const isColumn = this.fields.some((field) => field.name === name);
      const isImplied = [fields, ...embedded].flat().some((other) => other.startsWith(`${path}.`));
      return isImplied || embedded.flat().includes(path) || (!isColumn && fields.includes(path));
    }

    isKey(field) {
      const names = this.settings.names("key_fields");
      return names.length ? this.#paths(field).some((path) => names.includes(path)) : field.primary;
    }

    // A foreign key's own name means its column only while the relation is not embedded.
    spellings(field) {
      return this.#paths(field).filter((path) => !this.below.has(path.slice(this.prefix.length)));
    }

    // What the message calls a path of this level unless it is renamed.
    wireName(path) {
      const field = this.columns.find((one) => this.spellings(one).includes(path));
      return field?.wireName ?? path.slice(this.prefix.length);
    }

    setKey(field, isKey) {
      this.settings.remove("key_fields", (path) => this.#paths(field).includes(path));
      if (isKey) {
        this.settings.add("key_fields", field.name);
      }
    }

    isWatched(field) {
      return this.settings.names("watched_fields").some((path) => this.#paths(field).includes(path));
    }

    setWatched(field, isWatched) {
      this.settings.remove("watched_fields", (path) => this.#paths(field).includes(path));
      if (isWatched) {
        this.settings.add("watched_fields", field.name);
      }
    }

    setSent(field, isSent) {
      const isOwn = (path) => this.#paths(field).includes(path);
      this.settings.remove("exclude", isOwn);
      if (this.isListed && !isSent) {
        this.#unlist(isOwn);
      } else if (!isSent || !this.sends(field)) {
        this.settings.add(isSent ? "fields" : "exclude", this.prefix + field.name);
      }
    }

    // Switches between "all fields" and "only the ticked fields". Today's message stays the same; only fields added
    // later differ.
    setListed(isListed) {
      const sent = this.columns.filter((field) => this.sends(field));
      const others = this.columns.filter((field) => !sent.includes(field) && !this.needsListing(field));
      [this, ...this.below.values()].forEach((level) => level.#stayEmbedded());
      this.settings.remove("fields", (path) => this.#owns(path));
      this.settings.remove("exclude", (path) => this.#owns(path) && !this.strays.includes(path));
      if (isListed) {
        this.#list(sent);
      } else {
        this.settings.add("exclude", ...others.map((field) => this.prefix + field.name));
      }
    }

    // Embeds a relation with its current fields listed, so that a column which is added later is not sent unasked.
    async embed(relation) {
      const path = this.prefix + relation.name;
      const level = await Level.load(this.settings, relation.model, `${path}.`, relation);
      if (level.refusal) {
        return level.refusal;
      }
      const column = this.fields.find((field) => field.name === relation.name && field.kind !== "links");
      for (const setting of column ? ["mask", "rename"] : []) {
        const entries = Object.entries(this.settings.object(setting) ?? {});
        const moved = entries.map(([key, value]) => [key === path ? this.prefix + column.attname : key, value]);
        this.settings.setObject(setting, Object.fromEntries(moved));
      }
      level.#stayEmbedded();
      level.#list(level.fields.filter((field) => !field.secret && field.kind !== "links"));
    }

    unembed({ name }) {
      const path = this.prefix + name;
      const column = this.fields.find((field) => field.name === name);
      const isInside = (other) => other.startsWith(`${path}.`);
      const isGone = (other) => other === path || isInside(other);
      // Whether a filter's entry narrows this list. In an "any" or "not" group, the list's name can be inside the
      // group.
      const narrows = (key, value) =>
        isInside(key) ||
        (/(^|\.)(any|not)$/.test(key) &&
          Object.entries([value].flat()[0] ?? {}).some(([inner, part]) => narrows(key.slice(0, -3) + inner, part)));
      ["children", "related", "rename"].forEach((setting) => this.settings.remove(setting, isGone));
      ["exclude", "mask"].forEach((setting) => this.settings.remove(setting, isInside));
      this.settings.remove("filter", narrows);
      this.#unlist(column ? isInside : isGone);
    }

    dropStrays() {
      const strays = this.strays;
      const isStray = (path) => strays.includes(path);
      this.#unlist(isStray);
      [...LISTS, "mask", "rename"].forEach((setting) => this.settings.remove(setting, isStray));
    }

    #owns(path) {
      return path.startsWith(this.prefix) && !path.includes(".", this.prefix.length);
    }

    #paths(field) {
      return [field.attname, ...field.spellings].map((name) => this.prefix + name);
    }

    // An empty `fields` would mean all fields. To send none, one field is both listed and excluded.
    #list(fields) {
      const paths = (fields.length ? fields : this.fields.slice(0, 1)).map((field) => this.prefix + field.name);
      this.settings.add("fields", ...paths);
      if (!fields.length) {
        this.settings.add("exclude", ...paths);
      }
    }

    #unlist(isGone) {
      const wasListed = this.isListed;
      this.#stayEmbedded();
      this.settings.remove("fields", isGone);
      if (wasListed && !this.isListed) {
        this.#list([]);
      }
    }

    // Names this level's relation explicitly. It may be embedded only through a longer path that is about to be
    // removed.
    #stayEmbedded() {
      if (this.relation) {
        this.settings.add(this.isList ? "children" : "related", this.prefix.slice(0, -1));
      }
    }
  }

  Object.assign(exchangeEditor, { Level });
}
