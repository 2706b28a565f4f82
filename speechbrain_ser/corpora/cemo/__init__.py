"""CEMO: French emergency calls with two annotators. It is private; recipes/CEMO/README.md defines its table."""

from speechbrain_ser.corpora.cemo.reader import read

__all__ = ["read"]
