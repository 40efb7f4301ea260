// Images in a conversation, and the dialog that enlarges one.

function enlarge(source) {
  const toggle = () => size.setAttribute("aria-pressed", dialog.classList.toggle("actual"));
  const size = button("Actual size", toggle, { "aria-pressed": false });
  const close = button(icon("cross"), () => dialog.close(), { "aria-label": "Close the image" });
  const dialog = h(
    "dialog.enlarged",
    {
      "aria-label": "Image",
      onclose: () => dialog.remove(),
      onclick: (event) => event.target === dialog && dialog.close(),
    },
    h("header.tools", null, size, close),
    h("", { tabindex: 0 }, h("img", { src: source, alt: "The image, enlarged" })),
  );
  document.body.append(dialog);
  dialog.showModal();
}

function imageView(source) {
  return h(
    "button.picture",
    { type: "button", title: "Enlarge", onclick: () => enlarge(source) },
    h("img", { src: source, alt: "An image in the conversation" }),
  );
}
