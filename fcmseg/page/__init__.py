"""The visual report: a page for each result and an index for a batch, each one offline file."""

from fcmseg.page.index import write_index
from fcmseg.page.single import write_page

__all__ = ["write_index", "write_page"]
