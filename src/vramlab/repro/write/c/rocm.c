/* HIP's runtime API. */

static void set_device(int device) { CHECK(hipSetDevice(device)); }

/* Waits for the device's work. Other processes count too, so keep them off the card. */
static long long used(int device) {
  int previous;
  size_t free_bytes, total_bytes;
  CHECK(hipGetDevice(&previous));
  CHECK(hipSetDevice(device));
  CHECK(hipDeviceSynchronize());
  CHECK(hipMemGetInfo(&free_bytes, &total_bytes));
  CHECK(hipSetDevice(previous));
  return (long long)(total_bytes - free_bytes);
}

static int synchronize(int device) {
  int previous;
  CHECK(hipGetDevice(&previous));
  CHECK(hipSetDevice(device));
  int status = (int)hipDeviceSynchronize();
  (void)hipSetDevice(previous);
  return status;
}

static hipMemAllocationProp* allocation_on(int device) {
  hipMemAllocationProp* properties = (hipMemAllocationProp*)calloc(1, sizeof *properties);
  properties->type = hipMemAllocationTypePinned;
  properties->location.type = hipMemLocationTypeDevice;
  properties->location.id = device;
  return properties;
}

static hipMemPoolProps* pool_on(int device) {
  hipMemPoolProps* properties = (hipMemPoolProps*)calloc(1, sizeof *properties);
  properties->allocType = hipMemAllocationTypePinned;
  properties->location.type = hipMemLocationTypeDevice;
  properties->location.id = device;
  return properties;
}

static hipMemAccessDesc* access_for(int device) {
  hipMemAccessDesc* access = (hipMemAccessDesc*)calloc(1, sizeof *access);
  access->location.type = hipMemLocationTypeDevice;
  access->location.id = device;
  access->flags = hipMemAccessFlagsProtReadWrite;
  return access;
}
