"""What can be known of a cascade before it runs."""

from typing import TypedDict

from headrace.jobs.options import JobOptions
from headrace.jobs.quality.cascade.sizes import Sizes, percent, why_no_proxy


class AgreementPreview(TypedDict):
    target: float
    proxy: str | None
    least_model_rows: int
    # What the proxy reads of each row that is shown.
    texts: list[str]
    reason: str | None
    message: str


def agreement_preview(options: JobOptions, rows: int, texts: list[str]) -> AgreementPreview | None:
    if options.agreement is None:
        return None
    target, proxy = options.agreement.target, options.agreement.proxy
    reason = why_no_proxy(rows, len(options.labels), target)
    if reason:
        least, message = rows, f"The model will answer every row, since {reason}."
    else:
        least = Sizes.of(rows, len(options.labels), target).least
        message = (
            f"The proxy will read every row, and the model will answer at least {least:,} of them, or fewer where rows "
            f"repeat. Only the audit can say how many more it must answer for {percent(target)} agreement. The tokens "
            "and the time here are the model's for every row, without the proxy's."
        )
    return {
        "target": target,
        "proxy": proxy,
        "least_model_rows": least,
        "texts": texts,
        "reason": reason,
        "message": message,
    }
