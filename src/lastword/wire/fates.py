"""What becomes of each type of item and part in a history, in every dialect.

An agent sends its history again on each turn, so one refusal would end its session. No type is refused.
"""

from __future__ import annotations

from enum import Enum, auto


class Fate(Enum):
    MESSAGE = auto()
    TEXT = auto()
    DOCUMENT = auto()
    """Its plain text is used. One that has none is left out."""
    IMAGE = auto()
    REASONING = auto()
    CALL = auto()
    RESULT = auto()
    TOOLS = auto()
    """It changes or names the tools on offer."""
    REFERENCE = auto()
    LEFT_OUT = auto()
    """With a note. This is also the fate of an unknown type, and of a type in a place where it means nothing."""


_TYPES = {
    Fate.MESSAGE: "message agent_message",
    Fate.TEXT: "text input_text output_text refusal",
    Fate.DOCUMENT: "document search_result compaction encrypted_content",
    Fate.IMAGE: "image image_url input_image",
    Fate.REASONING: "reasoning reasoning_text reasoning_content summary_text thinking think",
    Fate.CALL: "function custom function_call custom_tool_call tool_search_call tool_use",
    Fate.RESULT: "function_call_output custom_tool_call_output tool_search_output tool_result",
    Fate.TOOLS: "additional_tools tool_addition tool_removal tool_reference",
    Fate.REFERENCE: "item_reference",
    Fate.LEFT_OUT: (
        # Media that no engine reads, and what only its provider can decode.
        "file input_file input_audio input_video_reference container_upload redacted_thinking "
        # A provider's control of a conversation.
        "compaction_trigger configuration_update current_time_reminder reasoning_deadline fallback "
        # OpenAI's built-in tools. The model is not offered them, and would imitate their calls.
        "web_search_call file_search_call image_generation_call code_interpreter_call program program_output "
        "computer_call computer_call_output computer_screenshot clock_call clock_call_output "
        "shell_call shell_call_output local_shell_call local_shell_call_output "
        "apply_patch_call apply_patch_call_output "
        "video_metadata_call video_metadata_call_output video_read_call video_read_call_output "
        "mcp_call mcp_list_tools mcp_approval_request mcp_approval_response "
        # Anthropic's built-in tools.
        "server_tool_use web_search_tool_result web_fetch_tool_result advisor_tool_result tool_search_tool_result "
        "code_execution_tool_result bash_code_execution_tool_result text_editor_code_execution_tool_result "
        "mcp_tool_use mcp_tool_result mcp_tool_listing browser_state"
    ),
}
FATES = {kind: fate for fate, kinds in _TYPES.items() for kind in kinds.split()}


def fate_of(kind: object) -> Fate:
    return FATES.get(kind, Fate.LEFT_OUT) if isinstance(kind, str) else Fate.LEFT_OUT
