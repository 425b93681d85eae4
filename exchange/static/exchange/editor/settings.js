// A source's settings live in the form's own inputs. An input is written only when its setting changes.
"use strict";
{
  const isObject = (value) => value?.constructor === Object;
  // Quotes a name as NamesField in admin/shared/widgets.py does.
  const quoted = (name) => (/[\s,;[\]']/.test(name) ? `"${name}"` : name);

  // Returns null for JSON that cannot be written back unchanged, such as an integer too long for JavaScript.
  function parse(text) {
    try {
      let isExact = true;
      const value = JSON.parse(text.trim() || "{}", (_key, part) => {
        isExact &&= typeof part !== "number" || Math.abs(part) <= Number.MAX_SAFE_INTEGER;
        return part;
      });
      return isExact && isObject(value) ? value : null;
    } catch {
      return null;
    }
  }

  class Settings {
    constructor(source) {
      const inputs = [...source.querySelectorAll("[data-setting]")];
      this.inputs = Object.fromEntries(inputs.map((input) => [input.dataset.setting, input]));
    }

    // Whether the bus sends changes, as its form stands.
    get isLog() {
      return document.getElementById("id_sends").value === "changes";
    }

    names(setting) {
      const names = this.inputs[setting].value.match(/"[^"]+"|[^\s,;[\]"']+/g) ?? [];
      return names.map((name) => name.replaceAll('"', ""));
    }

    object(setting) {
      return parse(this.inputs[setting].value);
    }

    add(setting, ...paths) {
      this.setNames(setting, [...this.names(setting), ...paths]);
    }

    // Takes the paths for which `isGone` holds out of a list, or out of an object.
    remove(setting, isGone) {
      if (this.inputs[setting].matches("input")) {
        this.setNames(setting, this.names(setting).filter((path) => !isGone(path)));
      } else if (this.object(setting)) {
        const kept = Object.entries(this.object(setting)).filter(([path, value]) => !isGone(path, value));
        this.setObject(setting, Object.fromEntries(kept));
      }
    }

    setNames(setting, names) {
      if (String(names) !== String(this.names(setting))) {
        this.#write(setting, [...new Set(names)].map(quoted).join(", "));
      }
    }

    setObject(setting, value) {
      const stored = this.object(setting);
      if (stored && JSON.stringify(value) !== JSON.stringify(stored)) {
        this.#write(setting, Object.keys(value).length ? JSON.stringify(value, null, 1).replace(/\n */g, " ") : "");
      }
    }

    #write(setting, text) {
      this.inputs[setting].value = text;
      this.inputs[setting].dispatchEvent(new CustomEvent("input", { bubbles: true, detail: "editor" }));
    }
  }

  Object.assign(exchangeEditor, { Settings, isObject });
}
