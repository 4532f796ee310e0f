"""The page of the metric's Space: type class ids, see the scores."""

from pathlib import Path

import evaluate
import gradio

SCRIPT = str(Path(__file__).with_name("worst_n.py"))


def whole_numbers(text: str) -> list[int]:
    return [int(word) for word in text.replace(",", " ").split()]


def score(predictions: str, references: str, n: str) -> dict[str, float]:
    try:
        return evaluate.load(SCRIPT).compute(
            predictions=whole_numbers(predictions), references=whole_numbers(references), n=whole_numbers(n) or None
        )
    except ValueError as error:
        raise gradio.Error(str(error)) from error


demo = gradio.Interface(
    fn=score,
    inputs=[
        gradio.Textbox("0 1 1 3 3 0", label="Predicted class ids"),
        gradio.Textbox("0 1 2 3 3 1", label="True class ids"),
        gradio.Textbox("1 2", label="N"),
    ],
    outputs=gradio.JSON(label="Scores"),
    title="Worst-N accuracy",
    description="The mean accuracy of the N classes with the lowest accuracy. Separate numbers with spaces or commas.",
    flagging_mode="never",
)

if __name__ == "__main__":
    demo.launch()
