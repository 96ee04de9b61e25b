"""What an SMTP reply means, whichever step it comes at and whether we or a sendmail heard it.

Servers put off a refusal as they please: Postfix tells of a missing login only after RCPT, and Gmail of a
spent quota only after DATA. So the enhanced status code (RFC 3463) decides, and where that is vague, the
words that the big servers use.
"""

import re

from minutely.config.mail import PASSWORD_VARIABLE
from minutely.mail.delivery import Delivery

CURE_LOGIN = (
    f"Check the login: mail.smtp_user in tick.toml, and {PASSWORD_VARIABLE} in .env or "
    "mail.smtp_token_command. The server must let it send to these recipients."
)
CURE_SENDER = "Check that this account may send as mail.sender, and that it has quota left."
CURE_QUOTA = "The account has used up its sending quota. Raise it, or wait for it to renew."

# Statuses without their first digit, and words. Those past 100 are Microsoft's.
_OF_ACCOUNT = (
    (
        CURE_QUOTA,
        ("4.5", "1.90", "7.232", "7.233"),
        r"sending (quota|limit)|QuotaExceededException|too (many|much) (e-?)?(mail|messages)|rate ?limit"
        r"|(mails?|messages?|recipients|failures) per (hour|day)|(hourly|daily) (\w+ )?(quota|limit)",
    ),
    (
        CURE_SENDER,
        ("1.7", "1.8", "2.251", "2.252", "7.26", "7.27", "7.60"),
        "sender (address )?(rejected|verif)|SendAsDenied|OutboundSpamException|verified"
        "|outgoing mail .*(suspended|disabled|blocked)",
    ),
    (
        CURE_LOGIN,
        ("7.8", "7.9", "7.11", "7.14", "7.57", "7.139"),
        r"relay|authenticat|\bauth\b|access denied|(client host|helo command) rejected",
    ),
)
_OF_RECIPIENT = ("1.1", "1.2", "1.3", "1.6", "1.10", "2.1", "4.1")
_OF_SIZE = ("2.3", "3.4")
TOO_LARGE = "(?i)too ?(big|large)|size (limit|exceeds)"


def judge(reply: str, otherwise: Delivery) -> Delivery:
    """`otherwise` is what a lasting refusal means at this step, if it does not say so itself."""
    found = re.match(r"\d{3}[ -]+#?[45]\.(\d+\.\d+)", reply)
    status, words = found and found[1], re.sub(r"\S+@\S+", "", reply[:2000])
    detail = f"The server answered {reply}"
    if not reply.startswith("5"):
        # Unless it is told otherwise, Postfix says "later" to these two, though they never pass.
        if status != "1.8" and "Relay access denied" not in words:
            return Delivery("deferred", detail)
    elif status in _OF_RECIPIENT:
        return otherwise._replace(detail=detail)
    elif status in _OF_SIZE or re.search(TOO_LARGE, words):
        return Delivery("too large", detail)
    cures = [cure for cure, statuses, _ in _OF_ACCOUNT if status in statuses]
    cures += [cure for cure, _, signs in _OF_ACCOUNT if re.search(signs, words, re.IGNORECASE)]
    if cures or reply.startswith(("530", "534", "535", "538")):
        return Delivery("blocked", detail, cures[0] if cures else CURE_LOGIN)
    if reply.startswith("552") and not status and otherwise.kind != "rejected":
        return Delivery("too large", detail)
    return otherwise._replace(detail=detail)
