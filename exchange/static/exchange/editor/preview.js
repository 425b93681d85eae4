// Asks the server about the settings as they stand: one request at a time, and only once the typing has paused.
"use strict";
{
  const { ask, notice, page } = exchangeEditor;
  const PAUSE = 300;

  // `question` gives the request's fields, and `answered` gets each answer that is still current.
  function livePreview({ status, message }, question, answered) {
    let timer;
    let edits = 0;
    let previous = Promise.resolve();

    async function send(asked) {
      if (asked !== edits) {
        return;
      }
      const token = document.querySelector("[name=csrfmiddlewaretoken]").value;
      const body = new URLSearchParams({ ...question(), csrfmiddlewaretoken: token });
      const answer = await ask(page.draft, { method: "POST", body }).catch(() => null);
      if (asked !== edits) {
        return;
      }
      const shown = Object.assign(document.createElement("template"), { innerHTML: answer?.html ?? "" }).content;
      const part = (name) => shown.querySelector(`[data-part=${name}]`)?.children ?? [];
      const scrolled = message.querySelector("pre")?.scrollTop ?? 0;
      status.replaceChildren(...(answer ? part("status") : [notice(page.failed)]));
      message.replaceChildren(...part("message"));
      Object.assign(message.querySelector("pre") ?? {}, { tabIndex: 0, scrollTop: scrolled });
      message.removeAttribute("aria-busy");
      answered(answer);
    }

    return () => {
      const asked = ++edits;
      message.setAttribute("aria-busy", "true");
      clearTimeout(timer);
      timer = setTimeout(() => (previous = previous.then(() => send(asked))), PAUSE);
    };
  }

  Object.assign(exchangeEditor, { livePreview });
}
