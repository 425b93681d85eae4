// Asks before a button does something large or drops unsaved input, and shows that it was pressed.
"use strict";
{
  const post = document.getElementById("exchange-post");
  let unsaved = Boolean(document.querySelector(".errornote"));

  document.querySelector(".change-form #content-main > form")?.addEventListener("input", () => {
    unsaved = true;
  });

  post?.addEventListener("submit", (event) => {
    const questions = [unsaved && post.dataset.unsaved, event.submitter.dataset.confirm].filter(Boolean);
    if (questions.every((question) => window.confirm(question))) {
      event.submitter.setAttribute("aria-busy", "true");
    } else {
      event.preventDefault();
    }
  });

  // The Back button restores the page with its button still busy.
  window.addEventListener("pageshow", () => {
    document.querySelectorAll("button[aria-busy]").forEach((button) => button.removeAttribute("aria-busy"));
  });
}
