"""The entry points that use `--provider-batch`."""

from support.combinations.entries import Batch, Evaluation, cut_off


class _ThroughTheProvider:
    def __init__(self, world, chance):
        super().__init__(world, chance)
        world.env["FLOW_BATCH_POLL_SECONDS"] = "0.002"

    def _words(self):
        """A start without the option must still collect what is out."""
        return *super()._words(), *["--provider-batch"] * (self.chance.random() < 0.85)

    def resumed(self, result, **options):
        after = super().resumed(result, **options)
        is_held = any(item["kind"] == "provider" for item in after.get("pending", ()))
        return cut_off() if is_held else after


class ProviderBatch(_ThroughTheProvider, Batch):
    pass


class ProviderEvaluation(_ThroughTheProvider, Evaluation):
    pass


THROUGH_THE_PROVIDER = {Batch: ProviderBatch, Evaluation: ProviderEvaluation}
