// Adds a show-password button. Every page works without it.
for (const input of document.querySelectorAll("input[type=password]")) {
  const button = document.createElement("button");
  const words = { show: "Show", hide: "Hide", showLabel: "Show password", hideLabel: "Hide password", ...input.dataset };
  const show = (shown) => {
    input.type = shown ? "text" : "password";
    button.textContent = shown ? words.hide : words.show;
    button.setAttribute("aria-label", shown ? words.hideLabel : words.showLabel);
  };
  button.type = "button";
  button.className = "quiet";
  button.setAttribute("aria-controls", input.id);
  button.addEventListener("click", () => show(input.type === "password"));
  input.form.addEventListener("submit", () => show(false)); // browsers remember text fields
  show(false);
  input.after(button);
}
