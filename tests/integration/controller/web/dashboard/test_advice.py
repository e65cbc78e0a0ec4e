"""A command in a next step is set apart, so that it can be copied whole."""

COMMAND_OF = """async (text) => {
  const { advice } = await import("./static/parts/widgets.js");
  const { render } = await import("./static/core/dom.js");
  const holder = document.createElement("div");
  render(holder, advice(text));
  return holder.querySelector("code")?.textContent ?? null;
}"""


def test_each_form_of_command_is_set_apart_and_nothing_that_a_shell_would_act_on(visit):
    page = visit().page
    for command in (
        "nodeward drain 'n[1-3]' --reason 'Xid 79' --cluster prod",
        "nodeward cordon n1 --reason test:burn",
        "nodeward uncordon n1 --hold manual@bob",
        "scontrol update nodename=n1 state=power_up",
    ):
        assert page.evaluate(COMMAND_OF, f"do this: {command}") == command
    for command in ("nodeward drain n1; reboot", "nodeward drain '$(reboot)'"):
        assert page.evaluate(COMMAND_OF, f"do this: {command}") is None
