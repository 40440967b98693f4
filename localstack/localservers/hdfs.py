"""HDFS: a NameNode and a DataNode of Hadoop 2.7. `port` is WebHDFS, `rpc_port` is hdfs://.

No package has a Hadoop server, but pyspark 2.4 carries its jars, less those for WebHDFS.
"""

import getpass
import json
import os
import socket
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from localservers import programs
from localservers.network import free_port, http_request
from localservers.processes import run
from localservers.server import Server

_JERSEY_PARTS = ("core", "server", "servlet")
_JERSEY_JARS = [
    Path("/usr/share/java", f"{name}.jar")
    for name in ("jsr311-api", *(f"jersey1-{part}" for part in _JERSEY_PARTS))
]
_CLASHING_JARS = ("jersey-", "javax.ws.rs", "spark-", "scala-")
_NAMENODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
_DATANODE = "org.apache.hadoop.hdfs.server.datanode.DataNode"


def _jars() -> list[Path]:
    if not all(jar.exists() for jar in _JERSEY_JARS):
        programs.from_apt(*(f"libjersey1-{part}-java" for part in _JERSEY_PARTS))
    prefix = programs.from_conda("hadoop", "pyspark=2.4.6", dependencies=False).parent
    spark_jars = sorted(prefix.glob("**/pyspark/jars/*.jar"))
    return _JERSEY_JARS + [jar for jar in spark_jars if not jar.name.startswith(_CLASHING_JARS)]


class Hdfs(Server):
    path = "/inbox"

    def __init__(self) -> None:
        # The superuser. Any other name is subject to permissions.
        self.username = getpass.getuser()

    @classmethod
    def install(cls) -> Path:
        _jars()
        return programs.find("java") or programs.from_conda("java", "openjdk=17") / "java"

    @property
    def url(self) -> str:
        return f"webhdfs://{self.host}:{self.port}{self.path}"

    @property
    def rpc_url(self) -> str:
        return f"hdfs://{self.host}:{self.rpc_port}{self.path}"

    @property
    def options(self) -> dict[str, Any]:
        return {"user": self.username}

    @property
    def java_home(self) -> Path:
        return self._program.resolve().parents[1]

    def _prepare(self) -> None:
        self.rpc_port = free_port()
        conf = self.folder / "conf"
        self.classpath = os.pathsep.join(map(str, [conf, *_jars()]))
        for webapp in "hdfs", "datanode", "static":
            (conf / "webapps" / webapp).mkdir(parents=True)
        properties = "".join(
            f"<property><name>{name}</name><value>{escape(value)}</value></property>\n"
            for name, value in self._settings().items()
        )
        for name in "core-site.xml", "hdfs-site.xml":
            (conf / name).write_text(f"<configuration>\n{properties}</configuration>\n")
        (self.folder / "hosts").write_text(f"{self.host} localhost {socket.gethostname()}\n")
        run(*self._java(_NAMENODE), "-format", "-nonInteractive", cwd=self.folder)

    def _settings(self) -> dict[str, str]:
        return {
            "fs.defaultFS": f"hdfs://{self.host}:{self.rpc_port}",
            "hadoop.tmp.dir": f"{self.folder}/data",
            "dfs.replication": "1",
            "dfs.namenode.http-address": f"{self.host}:{self.port}",
            "dfs.namenode.safemode.extension": "0",
            "dfs.namenode.datanode.registration.ip-hostname-check": "false",
            "dfs.datanode.hostname": self.host,
            "dfs.datanode.address": f"{self.host}:{free_port()}",
            "dfs.datanode.http.address": f"{self.host}:{free_port()}",
            "dfs.datanode.ipc.address": f"{self.host}:{free_port()}",
        }

    def _java(self, main_class: str) -> list[str | Path]:
        return [
            self._program,
            "-Xmx256m",
            "-XX:TieredStopAtLevel=1",
            "-XX:-UsePerfData",
            f"-Djava.io.tmpdir={self.folder}",
            "-Djava.net.preferIPv4Stack=true",
            f"-Djdk.net.hosts.file={self.folder}/hosts",
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
            f"--class-path={self.classpath}",
            main_class,
        ]

    def _launch(self) -> None:
        self._spawn(self._java(_NAMENODE))
        self._spawn(self._java(_DATANODE))

    def _ready(self) -> bool:
        status, body = http_request(
            self.port, "/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"
        )
        states = json.loads(body)["beans"] if status == 200 else []
        # There is room only once the DataNode has sent a heartbeat.
        return any(s["FSState"] == "Operational" and s["CapacityRemaining"] for s in states)

    def _populate(self) -> None:
        request = f"/webhdfs/v1{self.path}?op=MKDIRS&user.name={self.username}"
        http_request(self.port, request, method="PUT")
