"""Other people's claims, in words."""

from nodeward_common.api.resources import Claim


def describe_claim(claim: Claim) -> str:
    by = f" by {claim.by}" if claim.by and claim.by not in claim.detail else ""
    return f"{claim.kind}{by}: {claim.detail}"
