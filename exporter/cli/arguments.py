"""The commands and their flags. Nothing heavy is imported here, so that `--help` answers at once."""

import argparse
from pathlib import Path

from exporter import targets

_EXAMPLES = """examples:
  onnx-exporter convert net.py:Net --weights net.safetensors --input x:batch,3,224,224 -o net.onnx
  onnx-exporter convert hf:HuggingFaceTB/SmolLM2-135M-Instruct -o out/
  onnx-exporter convert net.onnx --quantize int8 --inputs samples.npz -o net_int8.onnx
  onnx-exporter check net.py:Net --weights net.safetensors --input x:batch,3,224,224 --onnx net.onnx
  onnx-exporter inspect net.onnx

exit status: 0 on success, 1 for a failed export or parity, 2 for bad usage or a missing file"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onnx-exporter",
        description="Export unmodified PyTorch models to ONNX, checked against PyTorch.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        added.add_argument("--json", action="store_true", help="print the result, or the error, as JSON")
        added.add_argument("--traceback", action="store_true", help="show Python's traceback with an error")
        return added

    convert = command("convert", "export a model and verify the file")
    _add_model(convert)
    _add_export(convert)
    _add_report(convert)

    check = command("check", "compare any exporter's file with its PyTorch model")
    _add_model(check, with_file=True)
    check.add_argument("--tolerance", type=_positive, metavar="ERROR", help="the largest relative error to accept")
    _add_report(check)

    command("inspect", "show a file's signature, bounds, checks, op counts and size").add_argument("file", type=_path)

    ops = command("ops", "list the PyTorch operators that can be exported")
    ops.add_argument("pattern", nargs="?", default="", help="part of a name, or a glob such as 'linalg_*'")

    bench = command("bench", "time a file against eager PyTorch on each provider")
    _add_model(bench, with_file=True)
    bench.add_argument("--seconds", type=_positive, default=2.0, help="time to spend on each provider (default: 2)")
    return parser


def _add_model(parser: argparse.ArgumentParser, with_file: bool = False) -> None:
    model = parser.add_argument_group("the model")
    model.add_argument(
        "source",
        metavar="MODEL",
        help="file.py:name, package.module:name, hf:REPO, timm:NAME, torchvision:NAME, a model folder or a saved model",
    )
    model.add_argument("--weights", type=_path, metavar="FILE", help="a safetensors, .pt or .ckpt file, or shards")
    model.add_argument("--weights-key", metavar="KEY", help="which state dict of the checkpoint, if several fit")
    model.add_argument("--task", help="the task of a Hugging Face model (default: from its config)")
    model.add_argument("--revision", metavar="NAME", help="a branch, tag or commit of a Hugging Face repository")
    model.add_argument("--subfolder", metavar="PATH", help="where in the repository the model is")
    model.add_argument("--no-cache", dest="cache", action="store_false", help="a decoder that takes whole sequences")
    model.add_argument("--trust", action="store_true", help="let pickled modules, .pt2 files and Hub code run")

    inputs = parser.add_argument_group("its inputs (default: inferred from the model)")
    inputs.add_argument(
        "-i",
        "--input",
        nargs="+",
        action="append",
        default=[],
        metavar="NAME:SHAPE",
        help="as in x:batch,3,height=224,224 or ids:1x128:int64; a name or -1 makes an axis dynamic",
    )
    inputs.add_argument(
        "--inputs",
        nargs="+",
        action="extend",
        default=[],
        type=_path,
        metavar="FILE.npz",
        help="real values; axes that differ between files, or that --input names, are dynamic",
    )

    running = parser.add_argument_group("running the file")
    if with_file:
        running.add_argument("--onnx", type=_path, required=True, metavar="PATH", help="the file, or its folder")
        running.add_argument("--target", choices=targets.names(), default=targets.DEFAULT, help="as given to convert")
    running.add_argument(
        "--provider", action="append", choices=["cpu", "cuda", "openvino"], help="where to run it; may be repeated"
    )


def _add_export(parser: argparse.ArgumentParser) -> None:
    file = parser.add_argument_group("the file")
    file.add_argument("-o", "--output", required=True, metavar="PATH", help="NAME.onnx, or a folder")
    file.add_argument("--output-names", nargs="+", metavar="NAME", help="(default: the keys of the model's result)")
    file.add_argument("--opset", type=int, help="(default: 20)")
    file.add_argument(
        "--target",
        choices=targets.names(),
        default=targets.DEFAULT,
        help="standard operators only (the default), or ONNX Runtime's fused ones",
    )
    file.add_argument(
        "--external-data", action="store_true", default=None, help="put the weights in a second file even below 2 GB"
    )
    file.add_argument("--strict", action="store_true", help="fail rather than write a check or pin a dynamic axis")
    file.add_argument(
        "--allow-unstable", action="store_true", help="only warn if rounding decides a result of --inputs"
    )
    file.add_argument("--no-verify", dest="verify", action="store_false", help="do not compare it with PyTorch")

    smaller = parser.add_argument_group("a smaller file (MODEL may also be a .onnx file)")
    smaller.add_argument("--quantize", choices=["int8", "int4"], help="store the weights as integers")
    smaller.add_argument(
        "--dtype", choices=["float32", "float16", "bfloat16"], default="float32", help="(default: float32)"
    )
    smaller.add_argument(
        "--precisions",
        nargs="+",
        choices=["fp32", "fp16", "q8", "int8", "q4", "q4f16"],
        help="write a file for each, named as transformers.js names them",
    )
    smaller.add_argument(
        "--no-calibration", dest="calibrate", action="store_false", help="only round the weights, which is quicker"
    )
    smaller.add_argument("--tolerance", type=_positive, metavar="LOSS", help="the loss to accept (default: 0.5)")


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", type=_page, metavar="FILE.html", help="write a self-contained page of results")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _page(text: str) -> Path:
    if not text.lower().endswith((".html", ".htm")):
        raise argparse.ArgumentTypeError(f"{text!r} must end in .html")
    return _path(text)


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version(parser.prog))
        parser.exit()
