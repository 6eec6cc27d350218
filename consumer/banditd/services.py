"""What the loops of one replica share."""

from dataclasses import dataclass

from banditd.events.fields import Fields
from banditd.kafka.cluster import Cluster
from banditd.kafka.survey import Survey, Surveyor
from banditd.store.connection import Store
from banditd.web.vitals import Vitals
from banditd_schemas.config import Config


class Lookout:
    """Surveys whichever topics are read at present."""

    def __init__(self, cluster: Cluster, topics: list[str]) -> None:
        self._cluster = cluster
        self._topics, self._surveyor = topics, Surveyor(cluster, topics)

    @property
    def latest(self) -> Survey:
        return self._surveyor.latest

    def update(self) -> None:
        self._surveyor.update()

    def follow(self, topics: list[str]) -> None:
        """A new surveyor, as a survey of the old topics may be under way on another thread."""
        if topics != self._topics:
            self._topics, self._surveyor = topics, Surveyor(self._cluster, topics)


@dataclass(frozen=True)
class Services:
    config: Config
    store: Store
    cluster: Cluster
    surveyor: Lookout
    fields: Fields
    vitals: Vitals
