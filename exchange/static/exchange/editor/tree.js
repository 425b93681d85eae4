// Draws the levels of a message as a tree of fields and relations.
"use strict";
{
  const { build, notice } = exchangeEditor;

  class Tree {
    #opened = new Set();

    // `redraw` reads the settings again, and calls `draw`.
    constructor({ tree, keep }, settings, redraw) {
      Object.assign(this, { element: tree, keep, settings, redraw });
      keep.addEventListener("change", () => this.#keepNames(keep.checked));
    }

    draw(top) {
      const focused = this.element.contains(document.activeElement) && document.activeElement.ariaLabel;
      this.top = top;
      this.element.replaceChildren(this.#level(top));
      this.#showKeeping();
      if (focused !== false) {
        const controls = [...this.element.querySelectorAll("[aria-label]:not(div)")];
        (controls.find((control) => control.ariaLabel === focused) ?? controls[0])?.focus({ preventScroll: true });
      }
    }

    #level(level) {
      if (level.refusal) {
        return notice(level.refusal);
      }
      const { root, mode, keys, rows, strays, names, drop } = build("level");
      root.ariaLabel = level.prefix.slice(0, -1) || level.model;
      label(root.ariaLabel, mode);
      mode.value = level.isListed ? "listed" : "all";
      this.#on(mode, "change", () => level.setListed(mode.value === "listed"));
      keys.hidden = level !== this.top;
      // A change log cannot embed relations. Those that are embedded already are still shown, so that they can be
      // unticked.
      const { isLog } = this.settings;
      const columns = level.columns.filter((one) => !isLog || one.kind !== "links" || (level.isListed && level.sends(one)));
      const relations = level.relations.filter((one) => !isLog || level.below.has(one.name));
      rows.append(
        ...columns.map((field) => this.#field(level, field)),
        ...relations.map((relation) => this.#relation(level, relation)),
      );
      names.textContent = level.strays.join(", ");
      strays.hidden = !names.textContent;
      this.#on(drop, "click", () => level.dropStrays());
      return root;
    }

    #field(level, field) {
      const { root, sent, name, links, unlisted, keyed, key, watching, watch, mask, rename } = build("field");
      const isLinks = field.kind === "links";
      label(level.prefix + field.attname, sent, key, watch, mask, rename);
      name.textContent = rename.placeholder = field.wireName;
      sent.checked = level.sends(field);
      sent.disabled = level.needsListing(field) && !level.isListed;
      links.hidden = !isLinks;
      unlisted.hidden = !sent.disabled;
      this.#on(sent, "change", () => level.setSent(field, sent.checked));
      keyed.hidden = level !== this.top || isLinks;
      key.checked = level.isKey(field);
      this.#on(key, "change", () => level.setKey(field, key.checked));
      watch.checked = level.isWatched(field);
      watching.hidden = keyed.hidden || !(this.settings.isLog || watch.checked);
      this.#on(watch, "change", () => level.setWatched(field, watch.checked));
      this.#bind(mask, "mask", level.spellings(field), sent.checked && !isLinks);
      this.#bind(rename, "rename", level.spellings(field), sent.checked);
      return root;
    }

    #relation(level, relation) {
      const { root, sent, open, name, about, rename } = build("relation");
      const path = level.prefix + relation.name;
      const below = level.below.get(relation.name);
      const isOpen = Boolean(below) && this.#opened.has(path);
      const isList = below?.isList ?? relation.many;
      const embed = async () => {
        this.#opened.add(path);
        this.failure = await level.embed(relation);
      };
      label(path, sent, open, rename);
      name.textContent = rename.placeholder = relation.name;
      about.textContent = isList ? about.dataset.many.replace("{}", relation.model) : relation.model;
      if (relation.refusal) {
        about.textContent = relation.refusal;
      } else if (below && !isOpen) {
        about.textContent += `: ${below.sent.map((inner) => inner.slice(below.prefix.length)).join(", ")}`;
      }
      sent.checked = Boolean(below);
      sent.disabled = open.disabled = Boolean(relation.refusal);
      open.ariaExpanded = isOpen;
      this.#on(sent, "change", () => (below ? level.unembed(relation) : embed()));
      this.#on(open, "click", () => (below ? this.#opened.delete(path) || this.#opened.add(path) : embed()));
      this.#bind(rename, "rename", below ? [path] : [], sent.checked);
      if (isOpen) {
        root.append(this.#level(below));
      }
      return root;
    }

    #on(control, event, change) {
      control.addEventListener(event, async () => {
        this.failure = null;
        await change();
        await this.redraw();
        if (this.failure) {
          this.element.prepend(notice(this.failure));
        }
      });
    }

    // Binds a control to an entry of `mask` or `rename`, which may be stored under any of the paths.
    #bind(control, setting, paths, isWanted) {
      const stored = this.settings.object(setting);
      const value = Object.entries(stored ?? {}).findLast(([path]) => paths.includes(path))?.[1] ?? "";
      control.value = value;
      if (control.value !== value && control.options) {
        control.add(new Option(value, value, false, true));
      }
      control.disabled = !stored;
      control.hidden = !isWanted && !value;
      control.addEventListener("input", () => {
        const others = Object.entries(this.settings.object(setting)).filter(([path]) => !paths.includes(path));
        const own = control.value.trim() ? [[paths[0], control.value.trim()]] : [];
        this.settings.setObject(setting, Object.fromEntries([...others, ...own]));
        this.#showKeeping();
      });
    }

    // The sent paths without an entry in `rename`. Their names in the message change if a migration renames them.
    get #unnamed() {
      const named = Object.keys(this.settings.object("rename") ?? {});
      return this.top.all.flatMap((level) => {
        const columns = level.columns.filter((field) => level.spellings(field).some((path) => named.includes(path)));
        const known = [...named, ...columns.map((field) => level.prefix + field.attname)];
        return level.sent.filter((path) => !known.includes(path));
      });
    }

    #wireName(path) {
      const prefix = path.slice(0, path.lastIndexOf(".") + 1);
      return this.top.all.find((level) => level.prefix === prefix)?.wireName(path);
    }

    #showKeeping() {
      const entries = Object.entries(this.settings.object("rename") ?? {});
      const keepsSome = entries.some(([path, name]) => name === this.#wireName(path));
      this.keep.checked = entries.length > 0 && this.#unnamed.length === 0;
      this.keep.indeterminate = keepsSome && !this.keep.checked;
    }

    #keepNames(isKept) {
      if (isKept) {
        const same = Object.fromEntries(this.#unnamed.map((path) => [path, this.#wireName(path)]));
        this.settings.setObject("rename", { ...this.settings.object("rename"), ...same });
      } else {
        this.settings.remove("rename", (path, name) => name === this.#wireName(path));
      }
      this.redraw();
    }
  }

  // Adds the path to each control's label. After a redraw, the label finds the control that had the focus.
  function label(path, ...controls) {
    controls.forEach((control) => control.setAttribute("aria-label", `${control.ariaLabel}: ${path}`));
  }

  Object.assign(exchangeEditor, { Tree });
}
