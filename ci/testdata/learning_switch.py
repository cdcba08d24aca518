"""An os-ken application that learns MAC addresses over OpenFlow 1.3."""

from os_ken.lib import hub

hub.patch(thread=False)  # before anything imports socket

from os_ken import cfg
from os_ken.base.app_manager import AppManager, OSKenApp
from os_ken.controller import ofp_event, ofp_handler
from os_ken.controller.handler import CONFIG_DISPATCHER, MAIN_DISPATCHER, set_ev_cls
from os_ken.lib.packet.ethernet import ethernet
from os_ken.ofproto import ofproto_v1_3 as of
from os_ken.ofproto import ofproto_v1_3_parser as parser


def add_flow(switch, priority, port, **match):
    apply = parser.OFPInstructionActions(of.OFPIT_APPLY_ACTIONS, [parser.OFPActionOutput(port)])
    switch.send_msg(parser.OFPFlowMod(switch, priority=priority, match=parser.OFPMatch(**match), instructions=[apply]))


class LearningSwitch(OSKenApp):
    OFP_VERSIONS = [of.OFP_VERSION]

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.ports = {}

    @set_ev_cls(ofp_event.EventOFPSwitchFeatures, CONFIG_DISPATCHER)
    def connected(self, event):
        add_flow(event.msg.datapath, 0, of.OFPP_CONTROLLER)

    @set_ev_cls(ofp_event.EventOFPPacketIn, MAIN_DISPATCHER)
    def packet_in(self, event):
        message, switch = event.msg, event.msg.datapath
        header, in_port = ethernet.parser(message.data)[0], message.match["in_port"]
        self.ports[header.src] = in_port
        port = self.ports.get(header.dst, of.OFPP_FLOOD)
        if port != of.OFPP_FLOOD:
            add_flow(switch, 1, port, in_port=in_port, eth_src=header.src, eth_dst=header.dst)
        switch.send_msg(parser.OFPPacketOut(switch, of.OFP_NO_BUFFER, in_port, [parser.OFPActionOutput(port)], message.data))


# os-ken 4 has no osken-manager.
if __name__ == "__main__":
    cfg.CONF()
    AppManager.run_apps([ofp_handler.__name__, __file__])
