// The commands in messages and advice, set apart so that they can be copied.

import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { read } from "../core/live.js";
import { redraw } from "../core/redraw.js";
import { route } from "../core/route.js";

// A message can quote a node, so nothing that a shell would act on is ever presented as a command.
const COMMAND = String.raw`(?:nodeward|systemctl status|scontrol update) (?:[\w .,:=@+[\]-]|'[\w .,:[\]-]+')+`;
const ENDS_IN_COMMAND = new RegExp(`^(|.*?: )(${COMMAND})$`);
const QUOTED_COMMAND = new RegExp(`\`(${COMMAND})\``);
const FLAG = /(?<= )(--[a-z-]+)/;

let justCopied;

/** Browsers offer the clipboard only to HTTPS and localhost. */
export function copyButton(text, label = "Copy") {
  async function copy() {
    await navigator.clipboard.writeText(text);
    justCopied = text;
    setTimeout(() => (justCopied = undefined), 1500);
    redraw();
  }
  return navigator.clipboard && h("button.copy", { onclick: copy }, justCopied === text ? "Copied" : label);
}

/** For a command of the page's own, or in an event. It names the cluster where there are several. */
export function aimed(command) {
  const isNeeded = read("clusters").data?.items.length > 1 && /\bnodeward (?!.* --cluster )/.test(command);
  return isNeeded ? `${command} --cluster ${route().cluster}` : command;
}

/** The controller's advice, with the command that it ends in set apart. */
export function advice(text) {
  const [, lead, command] = ENDS_IN_COMMAND.exec(text) ?? [text, text];
  return h(
    ".advice",
    lead && h("p", sentence(lead)),
    command &&
      h(
        ".command",
        h(
          "code",
          command.split(/(?<= )/).map((word) => h("span", word)),
        ),
        copyButton(command),
      ),
  );
}

/** A message of the controller's, which puts commands in backticks. */
export function prose(text, complete = (command) => command) {
  const withFlags = (plain) => plain.split(FLAG).map((piece, index) => (index % 2 ? h("span.flag", piece) : piece));
  const code = (command) => h("code", withFlags(complete(command)));
  return text.split(QUOTED_COMMAND).map((piece, index) => (index % 2 ? code(piece) : withFlags(piece)));
}
