// What pi's extensions may do to a turn. A word in the prompt chooses the behaviour.
export default function (pi: any) {
  pi.registerCommand("boom", { handler: async () => pi.sendUserMessage("the command ran") });
  pi.on("input", async (event: any, ctx: any) => {
    if (event.text === "handled") return { action: "handled" };
    if (event.text === "rewrite") return { action: "transform", text: "rewritten" };
    if (event.text === "warn") ctx.ui.notify("The server\nis down.", "warning");
    if (event.text === "throw") throw new Error("the extension is broken");
    if (event.text === "name") {
      return { action: "transform", text: `I am ${await ctx.ui.input("Your name?")}` };
    }
    if (event.text === "hurry") {
      const sure = await ctx.ui.confirm("Sure?", "Be quick.", { timeout: 200 });
      return { action: "transform", text: `sure: ${sure}` };
    }
  });
  pi.on("message_end", async (event: any) => {
    const text = event.message.role === "assistant" && event.message.content[0]?.text;
    if (text === "echo: follow") pi.sendUserMessage("followed", { deliverAs: "followUp" });
    if (text === "echo: second") {
      const message = { customType: "note", content: "and more", display: true };
      pi.sendMessage(message, { deliverAs: "followUp", triggerTurn: true });
    }
    if (text === "echo: own") setTimeout(() => pi.sendUserMessage("its own {{slow:1}}"), 300);
    if (text === "echo: later") setTimeout(() => pi.sendUserMessage("reminder"), 1000);
    if (text === "echo: reminder") pi.sendUserMessage("again", { deliverAs: "followUp" });
  });
}
