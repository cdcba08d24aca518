"""Runs Mininet's 3 by 3 torus with stp=1. Given the run directory of a stock Open vSwitch, every other bridge is that one's."""
import re
import subprocess
import sys
import time

from mininet.log import setLogLevel
from mininet.net import Mininet
from mininet.node import OVSBridge
from mininet.topolib import TorusTopo

stock = sys.argv[1] if len(sys.argv) > 1 else None


class Bridge(OVSBridge):
    """Each runs its commands in a shell of its own, which points at its switch."""

    def __init__(self, name, **options):
        self.is_stock = stock and sum(map(int, re.findall(r"\d", name))) % 2 == 1
        options.update(stp=True, batch=False, datapath="user" if self.is_stock else "kernel")
        super().__init__(name, **options)
        if self.is_stock:
            self.cmd("export OVS_RUNDIR=" + stock)

    @classmethod
    def batchStartup(cls, switches, **_):
        return switches

    @classmethod
    def batchShutdown(cls, switches, **_):
        return []


def states():
    return [re.findall(r"STP_[A-Z]+", bridge.dpctl("show")) for bridge in net.switches]


def check_hosts():
    """Each host answers each other's multicast once."""
    assert net.pingAll(timeout=1) == 0, "pings were lost"
    addresses = [re.search(r"fe80::\w[\w:]*", host.cmd("ip -6 address"))[0] for host in net.hosts]
    for host in net.hosts:
        # The devices of Open vSwitch's ports answer too.
        answers = re.findall(r"from ([\w:]+)%\S+: icmp_seq=1 ", host.cmd(f"ping -n -c2 -i0.3 ff02::1%{host.defaultIntf()}"))
        assert all(answers.count(address) == 1 for address in addresses), f"{host} heard {answers}"


def run(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def changes():
    run("journalctl", "--sync")
    return run("journalctl", "-u", "dpdkswitchd").count("spanning tree changed")


setLogLevel("output")
net = Mininet(topo=TorusTopo(3, 3), switch=Bridge, controller=None)
try:
    net.start()
    deadline = time.monotonic() + 60
    while sum(ports.count("STP_FORWARD") for ports in states()) < 9 + 36 - 10:  # all but one end of 10 of the 18 links
        assert time.monotonic() < deadline, f"the tree did not settle: {states()}"
        time.sleep(1)
    check_hosts()

    before = states(), changes()
    assert before[1] > 0, "the log names no change of state"
    run("systemctl", "reload", "dpdkswitchd")
    run("systemctl", "kill", "--kill-whom=main", "--signal=KILL", "dpdkswitchd")
    time.sleep(1)
    run("ovs-vsctl", "--retry", "--timeout=60", "set", "Open_vSwitch", ".", "external_ids:restarted=true")
    check_hosts()
    assert (states(), changes()) == before, f"a restart changed {before} to {states(), changes()}"
finally:
    net.stop()
