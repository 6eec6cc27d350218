"""What the loops of one replica share."""

from dataclasses import dataclass

from banditd.events.fields import Fields
from banditd.kafka.cluster import Cluster
from banditd.kafka.survey import Surveyor
from banditd.store.connection import Store
from banditd.web.vitals import Vitals
from banditd_schemas.config import Config


@dataclass(frozen=True)
class Services:
    config: Config
    store: Store
    cluster: Cluster
    surveyor: Surveyor
    fields: Fields
    vitals: Vitals
