// pi asks nothing by itself. This extension makes it ask before `touch`, and puts a question in
// place of the command `ask`.
export default function (pi: any) {
  pi.on("tool_call", async (event: any, ctx: any) => {
    const command = String(event.input.command);
    if (command === "ask") {
      const answer = await ctx.ui.select("Which colour?", ["red", "blue"]);
      return { block: true, reason: `The answer is ${answer}.` };
    }
    if (command.startsWith("touch ") && !(await ctx.ui.confirm("Run this?", command))) {
      return { block: true, reason: "This was not approved." };
    }
  });
}
