/* CUDA's driver API. */

static void set_device(int device) {
  CUcontext context;
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));
}

/* Waits for the device's work. Other processes count too, so keep them off the card. */
static long long used(int device) {
  CUcontext previous;
  size_t free_bytes, total_bytes;
  CHECK(cuCtxGetCurrent(&previous));
  set_device(device);
  CHECK(cuCtxSynchronize());
  CHECK(cuMemGetInfo(&free_bytes, &total_bytes));
  CHECK(cuCtxSetCurrent(previous));
  return (long long)(total_bytes - free_bytes);
}

static int synchronize(int device) {
  CUcontext previous;
  CHECK(cuCtxGetCurrent(&previous));
  set_device(device);
  int status = (int)cuCtxSynchronize();
  cuCtxSetCurrent(previous);
  return status;
}

static CUmemAllocationProp* allocation_on(int device) {
  CUmemAllocationProp* properties = (CUmemAllocationProp*)calloc(1, sizeof *properties);
  properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties->location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties->location.id = device;
  return properties;
}

static CUmemPoolProps* pool_on(int device) {
  CUmemPoolProps* properties = (CUmemPoolProps*)calloc(1, sizeof *properties);
  properties->allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties->location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties->location.id = device;
  return properties;
}

static CUmemAccessDesc* access_for(int device) {
  CUmemAccessDesc* access = (CUmemAccessDesc*)calloc(1, sizeof *access);
  access->location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access->location.id = device;
  access->flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return access;
}
