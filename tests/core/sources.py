class Reread:
    """A source whose chunks are produced anew each time, as an image's windows are."""

    def __init__(self, produce):
        self.produce = produce

    def map(self, work):
        return map(work, self.produce())

    def transformed(self, change):
        return Reread(lambda: self.map(change))
