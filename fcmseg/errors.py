"""The failures that a user can mend. Each message gives the cause and the remedy."""


class FcmsegError(Exception):
    """Base class of the errors that are shown without a traceback."""


class OptionError(FcmsegError, ValueError):
    """A setting is out of range, or contradicts another."""


class InputError(FcmsegError, ValueError):
    """An image, a mask or a model cannot be used."""


class OutputError(FcmsegError):
    """A result cannot be written where, or in the format that, it was asked for."""


class DeviceError(FcmsegError, RuntimeError):
    """The chosen device is missing, or failed."""


class ClusterError(FcmsegError, RuntimeError):
    """A Dask cluster cannot be reached, or cannot do the work."""
