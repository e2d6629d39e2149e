"""Checks that a job could download, load and hold the run's model, before it is paid for."""

from pathlib import Path, PurePosixPath

from huggingface_hub.errors import GatedRepoError

from envs.core.errors import EnvlabError
from envs.core.spec import ActionSpec
from envs.schema.space import ActionSpace
from training.hub.flavors import Flavor
from training.models import memory
from training.models.files import OTHER_BUILDS
from training.models.footprint import StepSize
from training.models.hub_client import hub
from training.models.model_shape import foreign_quantisation
from training.prompts.formats import make_format
from training.prompts.template import ChatTemplate
from training.spec.gpus import LISTED_GB
from training.spec.run_spec import ModelSpec, RunSpec

PACKAGE_BYTES = 10 * LISTED_GB  # an allowance for torch, with CUDA's libraries
TRIAL_SCHEMA = {"type": "object", "properties": {"move": {"enum": ["left", "right"]}}, "required": ["move"]}
TRY_ANYWAY = "To try anyway, set `train.force`."


def require_loadable(spec: RunSpec) -> None:
    """Builds the model without its weights, and tries its chat template. A repository's own code is not run here."""
    quantised_by = foreign_quantisation(spec.model)
    if quantised_by and not spec.train.force:
        raise EnvlabError(
            f"{spec.model.name} is quantised with {quantised_by}, and a job is set up only for bitsandbytes. "
            f"Name the original model, and set `model.precision` to 4bit. {TRY_ANYWAY}"
        )
    if spec.model.trust_remote_code:
        return
    # Loading imports torch, which `import training` must not.
    from training.models import loading

    loading.require_loadable(spec.model)
    toolbox = None
    if spec.actions.format == "tools":
        toolbox = make_format(ActionSpace(TRIAL_SCHEMA, ActionSpec(format="tools"))).toolbox
    ChatTemplate(loading.load_tokenizer(spec.model), spec.prompt.template_options, toolbox)


def require_room(spec: RunSpec, flavor: Flavor, processes: int) -> None:
    """Raises unless the token may download the weights, the disk holds them, and one card or the RAM holds the run."""
    on_disk = PACKAGE_BYTES + _bytes_to_download(spec.model)
    if flavor.gpu:
        memory.require_room(spec, flavor.gpu)
    if spec.train.force:
        return
    if flavor.disk and on_disk > flavor.disk:
        raise _too_small(flavor, "disk", on_disk, flavor.disk)
    estimate = None if flavor.gpu else memory.estimate(spec, step=StepSize.one_micro_batch(spec))
    if estimate and flavor.ram and processes * estimate.needed > flavor.ram:
        raise _too_small(flavor, "RAM", processes * estimate.needed, flavor.ram)


def _too_small(flavor: Flavor, what: str, needed: float, available: int) -> EnvlabError:
    return EnvlabError(
        f"The job needs about {needed / LISTED_GB:.0f} GB of {what}, and {flavor.name} has "
        f"{available / LISTED_GB:.0f} GB. Choose a larger `job.flavor` or a smaller `model.name`. {TRY_ANYWAY}"
    )


def _bytes_to_download(model: ModelSpec) -> int:
    folder = Path(model.name)
    if folder.is_dir():  # The job holds it twice: in the bundle, and unpacked.
        return 2 * sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    with hub(f"reach the model {model.name} as the job would") as api:
        try:
            api.auth_check(model.name)  # This machine's cache may hold a model that the token cannot download.
        except GatedRepoError:
            raise EnvlabError(
                f"The model `{model.name}` is gated, and HF_TOKEN has no access to it. "
                f"Accept its terms at https://huggingface.co/{model.name}, with a token that may read gated models."
            ) from None
        files = api.model_info(model.name, revision=model.revision, files_metadata=True).siblings or []
    sizes = [file.size or 0 for file in files if _is_weights(PurePosixPath(file.rfilename))]
    if not sizes:
        raise EnvlabError(f"The model `{model.name}` has no weights in safetensors files, which envlab needs.")
    return sum(sizes)


def _is_weights(path: PurePosixPath) -> bool:
    return path.suffix == ".safetensors" and not any(map(path.match, OTHER_BUILDS))
