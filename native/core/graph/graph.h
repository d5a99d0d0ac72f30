// A graph is a list of calls, each of which a launch makes again on some stream. So its work is
// queued, ordered and checked like any other.
//
// A node keeps the addresses that it was captured with, even of pageable memory
// (pytorch/pytorch#166765). That a launch neither stages nor waits for such a copy is assumed. Only
// empty, allocation and free nodes can be added by hand.
#pragma once

#include <functional>
#include <map>

#include "../stream.h"
#include "api.h"

namespace vramlab {

struct GraphAllocation;
struct UserObject;

// Called without the lock.
using Replay = std::function<Status(Handle stream)>;

struct Node {
  NodeType type;
  Context* context;
  std::string site;
  Replay replay;                                // none for an empty node
  std::shared_ptr<GraphAllocation> allocation;  // that it makes or frees
  std::vector<Handle> dependencies{};           // all of them earlier nodes
  Handle handle = 0;
};

struct ObjectHold {
  std::shared_ptr<UserObject> object;
  uint64_t references = 0;
};

struct Graph {
  Handle handle = 0;
  std::map<Handle, Node> nodes;  // so in an order in which they can run
  std::map<Handle, ObjectHold> objects;
};

Graph& new_graph();
Status find_graph(Handle handle, Graph** graph);
void destroy_graph(Graph& graph);
Handle add_node(Graph& graph, Node node);
Status check_dependencies(const Graph& graph, const Handle* nodes, size_t count);

// launch.cpp
bool is_instantiated(const Graph& graph);
const Site* launch_in_progress();  // on this thread, if there is one

}  // namespace vramlab
