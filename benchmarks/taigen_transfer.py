"""TAIGen's `fast` against MI-FGSM on ResNet-56, on enough images to tell them apart."""

from common import fresh_run, read_samples, show
from scipy.stats import binomtest
from taigen_cifar10 import MODELS, QUICK, STUDY

if __name__ == "__main__":
    dataset = {"path": STUDY["datasets"]["cifar10"], "judge": "none"}
    experiment = MODELS | {"images": 1024, "images_per_shard": 1024, "methods": QUICK}
    with fresh_run(STUDY | {"datasets": {"d": dataset}, "experiments": {"e": experiment}}) as root:
        rows = read_samples(root).query("classifier == 'resnet56'")
    show("1,024 images, on ResNet-56", rows.groupby("method")[["error", "psnr"]].mean())
    errors = rows.pivot(index="sample_id", columns="method", values="error")
    wins, losses = (
        (errors["fast"] > errors["mifgsm"]).sum(),
        (errors["fast"] < errors["mifgsm"]).sum(),
    )
    chance = binomtest(wins, wins + losses).pvalue
    print(f"Only `fast` transfers on {wins}, only MI-FGSM on {losses}; sign test p = {chance:.2g}")
