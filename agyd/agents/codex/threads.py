"""This module words the requests with which a new app server opens the worker's thread as `launch` chose."""

from agyd.agents.codex.messages import OpenedThread
from agyd.agents.dialogue import PromptContext
from agyd.agents.rpc import Json

INITIALIZE_PARAMS = {
    "clientInfo": {"name": "agyd", "version": "1"},
    "capabilities": {
        "experimentalApi": True,
        # They repeat what the items hold, and would fill the journal.
        "optOutNotificationMethods": [
            "hook/started",
            "hook/completed",
            "item/commandExecution/outputDelta",
            "item/fileChange/outputDelta",
            "item/fileChange/patchUpdated",
            "item/reasoning/summaryTextDelta",
            "item/reasoning/textDelta",
            "turn/diff/updated",
        ],
    },
}
SKIPPING_PERMISSIONS = {"approvalPolicy": "never", "sandbox": "danger-full-access"}
_SANDBOXES = {"workspaceWrite": "workspace-write", "dangerFullAccess": "danger-full-access"}


def parameters(prompt_context: PromptContext, config: Json) -> Json:
    """Return the parameters for starting or resuming the thread."""
    options = prompt_context.options
    given: Json = {"config": config | ({"model_reasoning_effort": options.effort} if options.effort else {})}
    if options.model:
        given["model"] = options.model
    if options.add_dirs:
        given["runtimeWorkspaceRoots"] = [options.cwd, *options.add_dirs]
    # A resumed thread would go on in its old folder. Naming a new one's would mark it trusted in the user's settings.
    if prompt_context.conversation:
        given |= {"threadId": prompt_context.conversation, "cwd": options.cwd, "excludeTurns": True}
    return given


def permissions_of(thread: OpenedThread) -> Json:
    """Return the parameters that give another thread the same permissions."""
    if profile := thread.active_permission_profile:
        return {"approvalPolicy": thread.approval_policy, "permissions": profile.id}
    return {"approvalPolicy": thread.approval_policy, "sandbox": _SANDBOXES.get(thread.sandbox.type, "read-only")}
