// nvidia-smi: the list, the summary, the memory log, the topology and the two CSV queries.
//
// The topology puts every card on one PCIe host bridge, whatever its peers.
#include <string.h>
#include <unistd.h>

#include <functional>
#include <sstream>
#include <vector>

#include "../core/support.h"

using namespace vramlab;
using api::Card;

namespace {

constexpr int kBadArgument = 2, kNoSuchCard = 6, kNoDriver = 9;  // the real tool's statuses
constexpr char kUnknownValue[] = "[N/A]";
constexpr char kUsage[] =
    "This nvidia-smi is vramlab's, and shows virtual GPUs. It offers the summary, -L, --version,\n"
    "-q [-d MEMORY], topo -m, -i, -l and -lms, and\n"
    "--query-gpu and --query-compute-apps with --format=csv[,noheader][,nounits].";
constexpr long kDefaultPeriodMs = 5000;

struct Row {
  int index;
  Card card;
  uint64_t used_bytes;
  api::Process process;
};

using Text = std::string;

// The first name is the heading, and the rest are other spellings. With no reader, it is a figure
// that real cards give and virtual ones do not have.
struct Field {
  const char* names;
  const char* unit;
  Text (*read)(const Row&);
};

Text in_mib(uint64_t size_bytes) { return format("%lu", (size_bytes + kMiB / 2) / kMiB); }
Text name_of(const Row& row) { return row.card.name; }
Text bus_id_of(const Row& row) { return format("00000000:%02X:00.0", row.card.pci_bus); }
Text display_of(const Row& row) { return row.card.display ? "Enabled" : "Disabled"; }

// As in NVML: no device code runs here.
Text idle_percent(const Row&) { return "0"; }

Text uuid_of(const Row& row) {
  char digits[37];
  api::format_uuid(row.card, digits);
  return format("GPU-%s", digits);
}

Text timestamp_of(const Row&) {
  timespec now;
  char text[32];
  clock_gettime(CLOCK_REALTIME, &now);
  strftime(text, sizeof text, "%Y/%m/%d %H:%M:%S", localtime(&now.tv_sec));
  return format("%s.%03ld", text, now.tv_nsec / 1'000'000);
}

Text process_memory_of(const Row& row) {
  const bool is_known = row.card.platform == api::Platform::native;
  return is_known ? in_mib(row.process.used_bytes) : kUnknownValue;
}

Text cuda_version() {
  const int version = api::driver_version(api::Vendor::cuda);
  return format("%d.%d", version / 1000, version % 1000 / 10);
}

// clang-format off
const std::vector<Field> kCardFields = {
    {"timestamp", "", timestamp_of},
    {"index", "", [](const Row& row) { return format("%d", row.index); }},
    {"count", "", [](const Row&) { return format("%d", api::smi_count(api::Vendor::cuda)); }},
    {"name gpu_name", "", name_of},
    {"uuid gpu_uuid", "", uuid_of},
    {"pci.bus_id gpu_bus_id", "", bus_id_of},
    {"pci.domain", "", [](const Row&) { return Text("0x0000"); }},
    {"pci.device", "", [](const Row&) { return Text("0x00"); }},
    {"pci.bus", "", [](const Row& row) { return format("0x%02X", row.card.pci_bus); }},
    {"driver_version", "", [](const Row&) { return Text(api::smi_driver_version()); }},
    {"compute_cap", "", [](const Row& row) { return format("%d.%d", row.card.major, row.card.minor); }},
    {"compute_mode", "", [](const Row&) { return Text("Default"); }},
    {"display_active", "", display_of},
    {"display_mode", "", display_of},
    {"memory.total", "MiB", [](const Row& row) { return in_mib(row.card.memory_bytes); }},
    {"memory.used", "MiB", [](const Row& row) { return in_mib(row.used_bytes); }},
    {"memory.free", "MiB", [](const Row& row) { return in_mib(row.card.memory_bytes - row.used_bytes); }},
    {"memory.reserved", "MiB", [](const Row&) { return in_mib(0); }},
    {"utilization.gpu", "%", idle_percent},
    {"utilization.memory", "%", idle_percent},
    {"serial gpu_serial", "", nullptr},
};
const std::vector<Field> kProcessFields = {
    {"timestamp", "", timestamp_of},
    {"gpu_name", "", name_of},
    {"gpu_uuid", "", uuid_of},
    {"gpu_bus_id", "", bus_id_of},
    {"gpu_serial", "", nullptr},
    {"pid", "", [](const Row& row) { return format("%u", row.process.pid); }},
    {"process_name name", "", [](const Row& row) { return Text(row.process.name); }},
    {"used_gpu_memory used_memory", "MiB", process_memory_of},
};
// More such figures of a card. Each name is a field of its own, and braces work as in a shell.
const std::vector<Field> kAbsentFields = {
    {"utilization.encoder utilization.decoder utilization.jpeg utilization.ofa fan.speed", "%", nullptr},
    {"power.draw power.draw.average power.draw.instant power.limit power.default_limit "
     "power.min_limit power.max_limit enforced.power.limit", "W", nullptr},
    {"clocks.{current,max}.{graphics,sm,memory} clocks.current.video clocks.{gr,sm,mem,video} "
     "clocks.max.{gr,mem} clocks.{applications,default_applications}.{graphics,memory,gr,mem}", "MHz", nullptr},
    {"temperature.{gpu,gpu.tlimit,memory} pstate power.management persistence_mode vbios_version "
     "pci.{device_id,sub_device_id} pcie.link.{gen,width}.{current,max} "
     "pcie.link.gen.{gpucurrent,gpumax,hostmax} {mig.mode,ecc.mode,driver_model,gom}.{current,pending} "
     "ecc.errors.{corrected,uncorrected}.{volatile,aggregate}.{total,dram,sram,device_memory,"
     "register_file,l1_cache,l2_cache,texture_memory,cbu} inforom.{img,image,oem,ecc,pwr,power} "
     "accounting.{mode,buffer_size} encoder.stats.{sessionCount,averageFps,averageLatency} "
     "retired_pages.{sbe,dbe,pending,single_bit_ecc.count,double_bit.count} "
     "clocks_{throttle,event}_reasons.{supported,active,gpu_idle,applications_clocks_setting,"
     "sw_power_cap,hw_slowdown,hw_thermal_slowdown,hw_power_brake_slowdown,sw_thermal_slowdown,"
     "sync_boost}", "", nullptr},
};
// clang-format on

std::vector<Text> split(const Text& text, char separator) {
  std::vector<Text> parts;
  std::istringstream words(text);
  for (Text part; std::getline(words >> std::ws, part, separator);) {
    parts.push_back(part.substr(0, part.find_last_not_of(' ') + 1));
  }
  return parts;
}

[[noreturn]] void give_up(int status, const Text& message) {
  puts(message.c_str());
  exit(status);
}

bool matches(const Text& pattern, const Text& name) {
  const size_t open = pattern.find('{'), close = pattern.find('}');
  if (open == Text::npos) return pattern == name;
  for (const Text& choice : split(pattern.substr(open + 1, close - open - 1), ',')) {
    if (matches(pattern.substr(0, open) + choice + pattern.substr(close + 1), name)) return true;
  }
  return false;
}

struct Column {
  Text heading;
  Field field;
};

Column column_named(const Text& name, const std::vector<Field>& fields) {
  for (const Field& field : fields) {
    const std::vector<Text> names = split(field.names, ' ');
    if (std::count(names.begin(), names.end(), name)) return {names[0], field};
  }
  for (const Field& absent : kAbsentFields) {
    for (const Text& pattern : split(absent.names, ' ')) {
      if (&fields == &kCardFields && matches(pattern, name)) return {name, absent};
    }
  }
  give_up(kBadArgument, "Field \"" + name + "\" is not a valid field to query.");
}

std::vector<Row> read_cards(const char* ids) {
  std::vector<Row> all, chosen;
  for (Row row{}; api::smi_card(row.index, &row.card); ++row.index) {
    row.used_bytes = api::smi_used_bytes(row.index);
    all.push_back(row);
  }
  for (const Text& id : split(ids ? ids : "", ',')) {
    const auto named = std::find_if(all.begin(), all.end(), [&](const Row& row) {
      return id == format("%d", row.index) || id == uuid_of(row) ||
             api::parse_pci_bus(id.c_str()) == row.card.pci_bus;
    });
    if (named == all.end()) give_up(kNoSuchCard, "No devices were found");
    chosen.push_back(*named);
  }
  return ids ? chosen : all;
}

std::vector<Row> read_processes(const std::vector<Row>& cards, bool with_graphics) {
  std::vector<Row> rows;
  for (Row row : cards) {
    const api::ProcessList list = api::smi_processes(row.index);
    for (unsigned index = 0; index < list.count; ++index) {
      row.process = list.entries[index];
      if (row.card.platform == api::Platform::wsl && row.process.is_modelled) continue;
      if (with_graphics || !row.process.graphics) rows.push_back(row);
    }
  }
  return rows;
}

void print_line(const std::vector<Column>& columns,
                const std::function<Text(const Column&)>& cell) {
  for (const Column& column : columns) {
    printf("%s%s", cell(column).c_str(), &column == &columns.back() ? "\n" : ", ");
  }
}

void print_csv(const std::vector<Column>& columns, const std::vector<Row>& rows, bool has_header,
               bool has_units) {
  const auto heading = [](const Column& column) {
    return column.heading + (*column.field.unit ? format(" [%s]", column.field.unit) : "");
  };
  if (has_header) print_line(columns, heading);
  for (const Row& row : rows) {
    print_line(columns, [&](const Column& column) {
      const Text value = column.field.read ? column.field.read(row) : kUnknownValue;
      const bool shows_unit = has_units && *column.field.unit && value != kUnknownValue;
      return shows_unit ? value + ' ' + column.field.unit : value;
    });
  }
}

void print_summary(const std::vector<Row>& cards) {
  printf("| NVIDIA-SMI %s   Driver Version: %s   CUDA Version: %s |\n", api::smi_driver_version(),
         api::smi_driver_version(), cuda_version().c_str());
  printf("These are vramlab's virtual GPUs.\n\n| GPU  %-32s  %-16s  %22s |\n", "Name", "Bus-Id",
         "Memory-Usage");
  for (const Row& row : cards) {
    printf("| %3d  %-32s  %s  %7sMiB / %6sMiB |\n", row.index, row.card.name,
           bus_id_of(row).c_str(), in_mib(row.used_bytes).c_str(),
           in_mib(row.card.memory_bytes).c_str());
  }
  printf("\nProcesses:\n| GPU  %8s  Type  %-32s  %10s |\n", "PID", "Process name", "GPU Memory");
  for (const Row& row : read_processes(cards, true)) {
    const Text memory = process_memory_of(row);
    printf("| %3d  %8u  %4s  %-32s  %10s |\n", row.index, row.process.pid,
           row.process.graphics ? "G" : "C", row.process.name,
           memory == kUnknownValue ? "N/A" : (memory + "MiB").c_str());
  }
}

void print_log(const std::vector<Row>& cards) {
  const auto print = [](const char* label, const Text& value) {
    printf("%-42s: %s\n", label, value.c_str());
  };
  puts("\n==============NVSMI LOG==============\nThese are vramlab's virtual GPUs.\n");
  print("Timestamp", timestamp_of({}));
  print("Driver Version", api::smi_driver_version());
  print("CUDA Version", cuda_version());
  print("Attached GPUs", format("%d", api::smi_count(api::Vendor::cuda)));
  for (const Row& row : cards) {
    printf("GPU %s\n", bus_id_of(row).c_str());
    print("    Product Name", name_of(row));
    print("    GPU UUID", uuid_of(row));
    puts("    FB Memory Usage");
    print("        Total", in_mib(row.card.memory_bytes) + " MiB");
    print("        Reserved", "0 MiB");
    print("        Used", in_mib(row.used_bytes) + " MiB");
    print("        Free", in_mib(row.card.memory_bytes - row.used_bytes) + " MiB");
    puts("");
  }
}

void print_topology(const std::vector<Row>& cards) {
  for (const Row& row : cards) printf("\tGPU%d", row.index);
  for (const Row& row : cards) {
    printf("\nGPU%d", row.index);
    for (const Row& other : cards) printf("\t%s", other.index == row.index ? " X " : "PHB");
  }
  puts(
      "\n\nLegend:\n\n  X    = Self\n  PHB  = A PCIe host bridge, as between all of vramlab's "
      "virtual GPUs");
}

void print_list(const std::vector<Row>& cards) {
  for (const Row& row : cards) {
    printf("GPU %d: %s (UUID: %s)\n", row.index, row.card.name, uuid_of(row).c_str());
  }
}

struct Request {
  const char* ids = nullptr;
  void (*print)(const std::vector<Row>& cards) = print_summary;
  const std::vector<Field>* fields = nullptr;
  std::vector<Column> columns;
  std::vector<Text> form;
  bool has_section = false;
  long period_ms = 0;

  bool has_form(const char* word) const { return std::count(form.begin(), form.end(), word); }
};

// Not getopt, which would take -f for --format and has no optional value in a word of its own.
class Options {
 public:
  explicit Options(char** words) : word_(words) {}

  bool advance() { return *++word_; }
  bool is(const char* names) const {
    const std::vector<Text> all = split(names, ' ');
    return std::count(all.begin(), all.end(), Text(*word_, name_bytes()));
  }
  bool has_value() const { return (*word_)[name_bytes()] || (word_[1] && *word_[1] != '-'); }
  const char* value() {
    if (!has_value()) give_up(kBadArgument, kUsage);
    const char* rest = *word_ + name_bytes();
    const char* text = *rest ? rest + (*rest == '=') : *++word_;
    if (!*text) give_up(kBadArgument, kUsage);
    return text;
  }

 private:
  size_t name_bytes() const { return strcspn(*word_, "=0123456789"); }  // as in --id=0 and -i0

  char** word_;
};

long read_period_ms(Options& options, long unit_ms) {
  if (!options.has_value()) return kDefaultPeriodMs;
  char* end;
  const long count = strtol(options.value(), &end, 10);
  if (*end || count <= 0 || count > INT32_MAX) give_up(kBadArgument, kUsage);
  return count * unit_ms;
}

Request read_request(Options options) {
  Request request;
  while (options.advance()) {
    if (options.is("--query-gpu --query-compute-apps") && !request.fields) {
      request.fields = options.is("--query-gpu") ? &kCardFields : &kProcessFields;
      for (const Text& name : split(options.value(), ',')) {
        request.columns.push_back(column_named(name, *request.fields));
      }
    } else if (options.is("--format")) {
      request.form = split(options.value(), ',');
    } else if (options.is("-i --id")) {
      request.ids = options.value();
    } else if (options.is("-L --list-gpus")) {
      request.print = print_list;
    } else if (options.is("-q --query")) {
      request.print = print_log;
    } else if (options.is("-d --display")) {
      if (strcasecmp(options.value(), "MEMORY")) give_up(kBadArgument, kUsage);
      request.has_section = true;
    } else if (options.is("topo")) {
      if (!options.advance() || !options.is("-m --matrix")) give_up(kBadArgument, kUsage);
      request.print = print_topology;
    } else if (options.is("-l --loop -lms --loop-ms")) {
      request.period_ms = read_period_ms(options, options.is("-l --loop") ? 1000 : 1);
    } else if (options.is("--version")) {
      give_up(0,
              format("NVIDIA-SMI version  : %s\nDRIVER version      : %s\nCUDA Version        : %s",
                     api::smi_driver_version(), api::smi_driver_version(), cuda_version().c_str()));
    } else {
      give_up(options.is("-h --help") ? 0 : kBadArgument, kUsage);
    }
  }
  const size_t known_forms =
      request.has_form("csv") + request.has_form("noheader") + request.has_form("nounits");
  if (known_forms != request.form.size() || request.columns.empty() != request.form.empty() ||
      (request.has_section && request.print != print_log)) {
    give_up(kBadArgument, kUsage);
  }
  return request;
}

}  // namespace

int main(int, char** words) {
  if (!api::smi_count(api::Vendor::cuda)) {
    give_up(kNoDriver,
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.");
  }
  const Request request = read_request(Options(words));
  for (bool is_first = true;; is_first = false) {
    const std::vector<Row> cards = read_cards(request.ids);
    if (request.fields) {
      print_csv(request.columns,
                request.fields == &kCardFields ? cards : read_processes(cards, false),
                is_first && !request.has_form("noheader"), !request.has_form("nounits"));
    } else {
      request.print(cards);
    }
    if (!request.period_ms || fflush(stdout) != 0) return 0;
    const timespec period{request.period_ms / 1000, request.period_ms % 1000 * 1'000'000};
    nanosleep(&period, nullptr);
  }
}
