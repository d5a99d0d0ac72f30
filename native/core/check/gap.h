// Telling `vramlab exec --check` that this process is not fully checked. That goes by an abstract
// socket named like the folder of reports, since the folder may be what the process cannot reach.
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace vramlab {

constexpr char kReportsVariable[] = "VRAMLAB_CHECK";

inline void send_gap(const char* reports_root, const char* reason) {
  sockaddr_un address{AF_UNIX, {}};
  snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", basename(reports_root));
  const size_t address_bytes = offsetof(sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
  char text[512];
  snprintf(text, sizeof text, "%d\n%s\n%s", getpid(), program_invocation_short_name, reason);
  const int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  // A full queue drops the message, and what fills it has decided the verdict already.
  sendto(sender, text, strlen(text), MSG_DONTWAIT, reinterpret_cast<sockaddr*>(&address),
         address_bytes);
  close(sender);
}

}  // namespace vramlab
