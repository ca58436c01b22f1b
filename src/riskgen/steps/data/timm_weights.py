"""Finds where timm keeps the weights of each of its tags."""

from riskgen.errors import UserError, suggest
from riskgen.models.timm_files import PICKLED_FILE, SAFE_FILE
from riskgen.steps.jobs import Download


def as_timm_lists_it(job: Download) -> Download:
    """Return the download from where timm really keeps a tag's weights.

    Planning cannot import timm, so it asks for `timm/NAME`. Some tags are kept elsewhere.

    Any other download is returned as it is.
    """
    if not (job.kind == "hub" and job.name.startswith("timm/") and job.file == SAFE_FILE):
        return job
    import timm

    name = job.name.removeprefix("timm/")
    if name not in (tags := timm.list_pretrained()):
        raise UserError(f"timm has no weights '{name}'. {suggest(name, tags)}")
    listed = timm.get_pretrained_cfg(name)
    if not listed.hf_hub_id:
        return Download(kind="file", name=listed.url, file=PICKLED_FILE)
    # Other publishers may have no safetensors, so their files are chosen as for any model.
    file = SAFE_FILE if listed.hf_hub_id.startswith("timm/") else None
    return Download(kind="hub", name=listed.hf_hub_id, revision=job.revision, file=file)
