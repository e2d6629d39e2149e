"""The action and the observation of `adpolicy`. Their schemas, with any docstring or description, shape the prompt."""

from typing import Literal

from openenv.core.env_server import Action
from pydantic import Field

from envs.bundled.base import BundledObservation, RewardParts, reward_parts_field

ActionType = Literal[
    "query_regulations",
    "analyze_image",
    "check_advertiser_history",
    "request_landing_page",
    "request_id_verification",
    "submit_audit",
    "approve",
    "reject",
]
# Each action other than a decision is a tool, whose result fills this field of the observation.
FIELD_OF_TOOL = {
    "query_regulations": "regulations",
    "analyze_image": "image_analysis",
    "check_advertiser_history": "advertiser_history",
    "request_landing_page": "landing_page",
    "request_id_verification": "id_verification",
    "submit_audit": "audit",
}


class AdAction(Action):
    action_type: ActionType
    reasoning: str | None = Field(default=None, max_length=500, description="Why; it is not graded")


class AdObservation(BundledObservation):
    reward_parts: RewardParts = reward_parts_field("adpolicy")
    advert: str | None = None
    image: str | None = Field(default=None, description="Set if the advert has an image")
    regulations: str | None = Field(default=None, description="The rule that applies, once it is queried")
    image_analysis: str | None = None
    advertiser_history: str | None = None
    landing_page: str | None = None
    id_verification: str | None = None
    audit: str | None = None
