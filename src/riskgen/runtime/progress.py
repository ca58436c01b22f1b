"""Records how far one shard is, for whoever watches the run."""

from pathlib import Path

from pydantic import BaseModel

from riskgen.runtime.files import write_text


class Progress(BaseModel):
    started: float
    total: int
    done: int
    made: int = 0  # since it started
    seconds: float = 0.0  # that those took

    def write(self, output: Path) -> None:
        write_text(_file(output), self.model_dump_json())

    @classmethod
    def read(cls, output: Path) -> "Progress | None":
        try:
            return cls.model_validate_json(_file(output).read_bytes())
        except (FileNotFoundError, ValueError):
            return None


def _file(output: Path) -> Path:
    return output.with_name(".progress") / f"{output.stem}.json"
