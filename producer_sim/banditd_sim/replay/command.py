"""`banditd-sim replay`: a log of past traffic, sent to Kafka."""

import json
import marshal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from banditd.errors import UserError
from banditd.events.fields import paths_of
from banditd.kafka.cluster import Cluster
from banditd_schemas.config import Config
from banditd_sim.files.headings import log_headings
from banditd_sim.files.records import Records
from banditd_sim.files.sheet import Sheet, tell
from banditd_sim.files.tables import JsonTable
from banditd_sim.live.sender import Sender
from banditd_sim.progress import progress_bar
from banditd_sim.replay.columns import Options
from banditd_sim.replay.forecast import Forecast, Outgoing
from banditd_sim.replay.log import Log

_BATCH = 2000
_SIZE_BYTES = 8


def replay(path: Path, config: Config, options: Options, *, force: bool) -> None:
    # Records wait on disk until all are read, so that a file is sent whole or not at all.
    with TemporaryFile() as file:
        spool = Spool(file, config)
        forecast, summary = spool.fill(path, options, force=force)
        for topic in Cluster(config).create_missing_inputs():
            print(f"created the topic {topic}", file=sys.stderr)
        sender, topics = Sender(config), config.kafka.topic_list
        with progress_bar("events", forecast.records) as advance:
            for batch in spool:
                for _, value, headers, for_first_topic in batch:
                    sender.send_raw(value, headers, topics[0 if for_first_topic else -1])
                advance(len(batch))
    sender.finish()
    print(f"sent {summary}")


class Spool:
    def __init__(self, file: IO[bytes], config: Config) -> None:
        self._file, self._config = file, config

    def fill(self, path: Path, options: Options, *, force: bool = False) -> tuple[Forecast, str]:
        """Reads the whole file, and says what it holds."""
        forecast, as_table = self._read(path, options, force=force)
        if forecast.objection and not force:
            raise UserError(f"{path} is not sent, as {forecast.objection} (--force sends it)")
        for remark in forecast.remarks:
            tell(remark)
        records = "" if as_table else f"{forecast.records:,} records, with "
        return forecast, records + forecast.summary

    def __iter__(self) -> Iterator[list[Outgoing]]:
        self._file.seek(0)
        while size := int.from_bytes(self._file.read(_SIZE_BYTES)):
            yield marshal.loads(self._file.read(size))

    def _read(self, path: Path, options: Options, *, force: bool) -> tuple[Forecast, bool]:
        """Also whether the file was read as a table."""
        transforms = bool(self._config.events.transform)
        records = Records(path, any_shape=transforms)
        if path.suffix.lower() == ".csv" or options.given or not (records.is_json or transforms):
            return self._keep_log(self._log(records, options)), True
        forecast = self._keep_records(records)
        if force and not forecast.counts:
            with suppress(UserError):
                if (of_table := self._keep_log(self._log(records, options))).counts:
                    return of_table, True
            return self._keep_records(records), False
        if forecast.objection and not force:
            try:
                log = self._log(records, options)
            except UserError:  # it is no table either, so the objection stands
                return forecast, False
            return self._keep_log(log), True
        if records.is_json and not transforms:
            self._tell_of_unread_keys(records)
        return forecast, False

    def _log(self, records: Records, options: Options) -> Log:
        headings = log_headings(self._config)
        if records.is_json and records.path.suffix.lower() != ".csv":
            sheet = Sheet(JsonTable(records), headings, options.columns)
        else:
            sheet = Sheet.of_csv(records.path, headings, options.columns)
        return Log(sheet, self._config, options)

    def _tell_of_unread_keys(self, records: Records) -> None:
        """Those of the first records that would be read if the file were a table."""
        keys: set[str] = set()
        for _, text in islice(records, _BATCH):
            with suppress(ValueError, RecursionError):
                keys.update(json.loads(text))
        paths, headings = paths_of(self._config.events), log_headings(self._config)
        for field in ("timestamp", "value"):
            if keys.isdisjoint(paths[field]) and "." not in "".join(paths[field]):
                for key in sorted(keys.intersection(headings[field])):
                    tell(f"{key!r} is not read: if it is the {field}, give --{field}-column")

    def _keep_records(self, records: Records) -> Forecast:
        as_they_are = ((number, text.encode(), None, True) for number, text in records)
        return self._keep(as_they_are, f"{records.path}, {records.unit}", mapped=False)

    def _keep_log(self, log: Log) -> Forecast:
        table = log.sheet.table
        for remark in log.sheet.describe():
            tell(remark)
        forecast = self._keep(log, f"{table.path}, {table.unit}", mapped=True)
        for remark in log.remarks():
            tell(remark)
        return forecast

    def _keep(self, outgoing: Iterable[Outgoing], place: str, *, mapped: bool) -> Forecast:
        forecast = Forecast(self._config, place, int(time.time() * 1000), mapped=mapped)
        self._file.seek(0)
        self._file.truncate()
        remaining = iter(outgoing)
        while batch := list(islice(remaining, _BATCH)):
            forecast.add(batch)
            packed = marshal.dumps(batch)
            self._file.write(len(packed).to_bytes(_SIZE_BYTES) + packed)
        return forecast
