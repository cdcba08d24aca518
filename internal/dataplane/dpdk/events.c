#include <stdatomic.h>
#include <sys/eventfd.h>

#include <rte_string_fns.h>

#include "shim.h"

// These callbacks run on DPDK's interrupt thread, where no device may be closed. So they only take notes.

static int bell;
static struct {
	_Atomic unsigned events;
	char device[RTE_DEV_NAME_MAX_LEN];
} ports[RTE_MAX_ETHPORTS];

static void note(uint16_t port, unsigned event) {
	ports[port].events |= event;
	eventfd_write(bell, 1);
}

static int port_event(uint16_t port, enum rte_eth_event_type type, void *event, void *unused) {
	if ((uintptr_t)event == EVENT_RECOVERING)
		ports[port].events &= ~EVENT_RECOVERED;
	note(port, (uintptr_t)event);
	return 0;
}

// vfio-pci asks for a device back when it is unbound or unplugged, and waits until it has it.
static void device_event(const char *name, enum rte_dev_event_type type, void *unused) {
	for (uint16_t port = 0; port < RTE_MAX_ETHPORTS; port++)
		if (type == RTE_DEV_EVENT_REMOVE && strncmp(name, ports[port].device, RTE_DEV_NAME_MAX_LEN) == 0)
			note(port, EVENT_REMOVED);
}

int shim_follow_events(int eventfd) {
	static const struct {
		enum rte_eth_event_type type;
		uintptr_t event;
	} followed[] = {
		{RTE_ETH_EVENT_INTR_LSC, EVENT_LINK},
		{RTE_ETH_EVENT_INTR_RESET, EVENT_RESET},
		{RTE_ETH_EVENT_INTR_RMV, EVENT_REMOVED},
		{RTE_ETH_EVENT_ERR_RECOVERING, EVENT_RECOVERING},
		{RTE_ETH_EVENT_RECOVERY_SUCCESS, EVENT_RECOVERED},
		{RTE_ETH_EVENT_RECOVERY_FAILED, EVENT_RESET},
	};
	bell = eventfd;
	int result = rte_dev_event_callback_register(NULL, device_event, NULL);
	for (size_t i = 0; i < RTE_DIM(followed) && result == 0; i++)
		result = rte_eth_dev_callback_register(RTE_ETH_ALL, followed[i].type, port_event, (void *)followed[i].event);
	return result;
}

void shim_begin_events(uint16_t port, const char *device) {
	rte_strlcpy(ports[port].device, device, sizeof ports[port].device);
	ports[port].events = 0;
}

unsigned shim_take_events(uint16_t port) { return atomic_exchange(&ports[port].events, 0); }
