"""Amazon MSK's IAM authentication: OAUTHBEARER, with tokens from AWS's own signer."""

import logging
from functools import partial
from importlib import import_module
from typing import Any

from banditd.errors import Unavailable, UserError

log = logging.getLogger(__name__)


def iam_settings(region: str) -> dict[str, Any]:
    _sign(region)  # from the callback, a failure would be a timeout that names no cause
    return {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "oauth_cb": partial(_renew, region),
    }


def _renew(region: str, _: str | None) -> tuple[str, float]:
    try:
        return _sign(region)
    except Unavailable as error:
        log.warning("%s", error)
        raise  # librdkafka asks again in ten seconds


def _sign(region: str) -> tuple[str, float]:
    """A token, and when it expires in Unix seconds."""
    try:
        signer = import_module("aws_msk_iam_sasl_signer.MSKAuthTokenProvider")
    except ImportError:
        raise UserError("kafka.msk_iam_region: needs `pip install 'banditd[msk]'`") from None
    try:
        token, expires_ms = signer.generate_auth_token(region)
    except Exception as error:  # each source of credentials fails in its own way
        # The signer does not check that it found any.
        cause = "no AWS credentials were found" if isinstance(error, AttributeError) else error
        raise Unavailable(f"cannot sign in to Amazon MSK: {cause}") from None
    return token, expires_ms / 1000
