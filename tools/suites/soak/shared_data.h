/* Workloads on data that threads share, or hand to each other. `settle_shared_data` checks and unmaps what is left. */
#include "common.h"
#include <pthread.h>
#include <stdatomic.h>

// ---- Counters that all threads raise at once. The host counts too, and no addition may be lost.

enum { RESIDENT, SMALL_AND_PASSING, LARGE_AND_PASSING, COUNTER_KINDS };
static const int COUNTER_LENGTHS[COUNTER_KINDS] = {64, 8, 6000};
static struct counters {
  int *values;
  atomic_long additions;
} counters[MOST_DEVICES][COUNTER_KINDS];

static void add_to_counter(int kind, int device) {
  int *values = counters[device][kind].values, count = COUNTER_LENGTHS[kind], index = below(count);
#pragma omp target map(tofrom : values[0:count]) device(device)
  __atomic_fetch_add(values + index, 1 + UNLESS_ON(device), __ATOMIC_RELAXED);
  counters[device][kind].additions++;
}

static void shared_resident_data(void) {
  int device = any_device(), *values = counters[device][RESIDENT].values, holds = below(2);
#pragma omp target enter data map(to : values[3:5]) device(device) if (holds)
  for (int repeat = any_count(6); repeat > 0; repeat--) add_to_counter(RESIDENT, device);
#pragma omp target exit data map(from : values[3:5]) device(device) if (holds)
}

// The first thread to come makes the mapping, and the last to go copies it back.
static void shared_passing_data(void) {
  int device = any_device(), kind = below(4) ? SMALL_AND_PASSING : LARGE_AND_PASSING;
  for (int repeat = any_count(4); repeat > 0; repeat--) {
    int *values = counters[device][kind].values;
#pragma omp target data map(tofrom : values[0:COUNTER_LENGTHS[kind]]) device(device) if (below(4) == 0)
    add_to_counter(kind, device);
  }
}

static void settle_counters(int device) {
  int *resident = counters[device][RESIDENT].values;
  // One exit must be enough, and none before it may have copied anything.
  for (int i = 0; i < COUNTER_LENGTHS[RESIDENT]; i++) EXPECT(resident[i], 0);
#pragma omp target exit data map(from : resident[0:COUNTER_LENGTHS[RESIDENT]]) device(device)
  for (int kind = 0; kind < COUNTER_KINDS; kind++) {
    struct counters *own = &counters[device][kind];
    long sum = 0;
    for (int i = 0; i < COUNTER_LENGTHS[kind]; i++) sum += own->values[i];
    EXPECT(sum, own->additions);
    CHECK(!omp_target_is_present(own->values, device));
    free(own->values);
  }
}

// ---- Tables whose values never change, so that threads may copy them either way while others map and unmap them.
// An update holds no reference: if the storage goes in the middle of one, it copies another mapping's bytes.

enum { TABLES = 4, LONGEST_TABLE = 30000 };
static int tables[TABLES][LONGEST_TABLE];

static void tables_that_come_and_go(void) {
  int index = below(TABLES), *table = tables[index], count = index < 1 ? 50 : LONGEST_TABLE, device = any_device();
  int first = index * LONGEST_TABLE;
  if (below(2)) {
#pragma omp target enter data map(to : table[0:count]) device(device)
    if (below(2)) give_way();
    int wrong = -1, start = below(count - 16);
#pragma omp target map(from : wrong) device(device)
    wrong = count_wrong(table + start, 16, first + start) + UNLESS_ON(device);
    EXPECT(wrong, 0);
#pragma omp target exit data map(release : table[0:count]) device(device)
  } else {
#pragma omp target update to(table[0:count]) device(device)
#pragma omp target update from(table[0:count]) device(device)
    EXPECT(count_wrong(table, count, first), 0);
  }
}

// ---- Plots of one array, which threads take in turn. A thread comes back to an address that it has used, and finds
// that another has meanwhile unmapped it, or mapped it elsewhere or to another extent.

enum { PLOTS = 12, PLOT_LENGTH = 48 };
// The middle plot lies across a boundary of any alignment up to this.
enum { FIELD_ALIGNMENT = 2 << 20 };
static int *field;
static struct plot {
  pthread_mutex_t lock;
  int *values; // the section that is mapped, or null
  int count, device, on_host, on_device;
} plots[PLOTS];

static void map_plot(struct plot *plot) {
  int skipped = below(2) * below(PLOT_LENGTH / 2);
  int *values = plot->values = field + (plot - plots) * PLOT_LENGTH + skipped;
  plot->count = PLOT_LENGTH - skipped - below(2) * below(PLOT_LENGTH / 2);
  plot->device = any_device();
  plot->on_host = plot->on_device = any_value();
  fill(values, plot->count, plot->on_host);
#pragma omp target enter data map(to : values[0:plot->count]) device(plot->device)
}

static void unmap_plot(struct plot *plot) {
  int *values = plot->values;
  EXPECT(count_wrong(values, plot->count, plot->on_host), 0);
#pragma omp target exit data map(from : values[0:plot->count]) device(plot->device)
  EXPECT(count_wrong(values, plot->count, plot->on_device), 0);
  CHECK(!omp_target_is_present(values, plot->device));
  plot->values = NULL;
}

static void mappings_that_change_hands(void) {
  struct plot *plot = &plots[below(2) ? PLOTS / 2 : below(PLOTS)];
  for (int turn = any_count(5); turn > 0; turn--) {
    pthread_mutex_lock(&plot->lock);
    if (!plot->values) {
      map_plot(plot);
    } else if (below(8) == 0) {
      unmap_plot(plot);
    } else if (below(2)) {
      step_on_device(plot->values, plot->count, plot->on_device++, plot->device);
    } else {
      step_in_place(plot->values, plot->count, plot->device);
      plot->on_device++;
    }
    pthread_mutex_unlock(&plot->lock);
    if (below(8) == 0) give_way();
  }
}

// ---- Strips beside the plots, so that the same part of the table grows and shrinks while others search it.

enum { STRIPS = 3, STRIP_BITS = 11, STRIP_LENGTH = 2 << STRIP_BITS };
static pthread_mutex_t strip_locks[STRIPS];

// Every second element is mapped on its own, in a scattered order.
static void many_mappings(void) {
  enum { PRIME = 7919 };
  int strip = below(STRIPS), count = any_count(STRIP_BITS), first = any_value(), device = any_device();
  int *values = field + PLOTS * PLOT_LENGTH + strip * STRIP_LENGTH;
  pthread_mutex_lock(&strip_locks[strip]);
  fill(values, 2 * count, first);
  for (int i = 0; i < count; i++) {
    int *element = values + 2 * (i * PRIME % count);
#pragma omp target enter data map(to : element[0:1]) device(device)
  }
  for (int i = 0; i < count; i++) {
    step_in_place(values + 2 * i, 1, device);
    CHECK(!omp_target_is_present(values + 2 * i + 1, device));
  }
  for (int i = 0, start = below(count); i < count; i++) {
    int *element = values + 2 * ((start + i) % count);
#pragma omp target exit data map(from : element[0:1]) device(device)
    --*element;
  }
  EXPECT(count_wrong(values, 2 * count, first), 0);
  pthread_mutex_unlock(&strip_locks[strip]);
}

// ---- Blocks from omp_target_alloc, of which half are freed by whichever thread finds them.

enum { LETTERBOXES = 16 };
struct parcel {
  int *block, count, first, device;
};
static _Atomic(struct parcel *) letterboxes[LETTERBOXES];

// Two owners of one block would spoil each other's values.
static void open_parcel(struct parcel *parcel) {
  if (!parcel) return;
  size_t bytes = parcel->count * sizeof(int);
  int *values = malloc(bytes), device = any_device(), *copy = omp_target_alloc(bytes, device);
  EXPECT(omp_target_memcpy(copy, parcel->block, bytes, 0, 0, device, parcel->device), 0);
  omp_target_free(parcel->block, parcel->device);
  EXPECT(omp_target_associate_ptr(values, copy, bytes, 0, device), 0);
  step_on_device(values, parcel->count, parcel->first, device);
  EXPECT(omp_target_disassociate_ptr(values, device), 0);
  EXPECT(omp_target_memcpy(values, copy, bytes, 0, 0, HOST, device), 0);
  omp_target_free(copy, device);
  EXPECT(count_wrong(values, parcel->count, parcel->first + 1), 0);
  free(values);
  free(parcel);
}

static void blocks_that_change_hands(void) {
  int count = any_count(below(32) ? 10 : 17);
  for (int repeat = any_count(3); repeat > 0; repeat--) {
    int first = any_value(), device = any_device(), *block = omp_target_alloc(count * sizeof(int), device);
#pragma omp target is_device_ptr(block) device(device)
    fill(block, count, first + UNLESS_ON(device));
    struct parcel *parcel = malloc(sizeof *parcel);
    *parcel = (struct parcel){block, count, first, device};
    open_parcel(below(2) ? parcel : atomic_exchange(&letterboxes[below(LETTERBOXES)], parcel));
  }
}

// ---- Pointers in one resident array, which threads attach to data of their own.

enum { HOOKS = 8 };
static struct hook {
  int *values, uses;
} hooks[MOST_DEVICES][HOOKS];
static struct {
  pthread_mutex_t lock;
  int uses;
} hook_keepers[MOST_DEVICES][HOOKS];

static void attached_pointers(void) {
  int device = any_device(), index = below(HOOKS), count = any_count(8), first = any_value();
  int *values = new_values(count, first);
  struct hook *hook = &hooks[device][index];
  pthread_mutex_lock(&hook_keepers[device][index].lock);
  hook->values = values;
#pragma omp target map(alloc : hook[0:1]) map(tofrom : hook->values[0:count]) device(device)
  {
    for (int i = 0; i < count; i++) hook->values[i] += 1 + UNLESS_ON(device);
    hook->uses++;
  }
#pragma omp target update from(hook[0:1]) device(device)
  CHECK(hook->values == values);
  EXPECT(hook->uses, ++hook_keepers[device][index].uses);
  pthread_mutex_unlock(&hook_keepers[device][index].lock);
  EXPECT(count_wrong(values, count, first + 1), 0);
  free(values);
}

// ---- The start and the end of a round.

static void prepare_shared_data(void) {
  if (!field) {
    for (int i = 0; i < TABLES; i++) fill(tables[i], LONGEST_TABLE, i * LONGEST_TABLE);
    char *boundary = (char *)until_exit(aligned_alloc(FIELD_ALIGNMENT, 2 * FIELD_ALIGNMENT)) + FIELD_ALIGNMENT;
    field = (int *)boundary - (PLOTS + 1) * PLOT_LENGTH / 2;
  }
  for (int device = 0; device < HOST; device++) {
    for (int kind = 0; kind < COUNTER_KINDS; kind++)
      counters[device][kind] = (struct counters){calloc(COUNTER_LENGTHS[kind], sizeof(int))};
    int *resident = counters[device][RESIDENT].values;
    struct hook *own_hooks = hooks[device];
#pragma omp target enter data map(to : resident[0:COUNTER_LENGTHS[RESIDENT]], own_hooks[0:HOOKS]) device(device)
  }
}

static void settle_shared_data(void) {
  for (int i = 0; i < PLOTS; i++)
    if (plots[i].values) unmap_plot(&plots[i]);
  for (int i = 0; i < LETTERBOXES; i++) open_parcel(atomic_exchange(&letterboxes[i], NULL));
  for (int device = 0; device < HOST; device++) {
    settle_counters(device);
    struct hook *own_hooks = hooks[device];
#pragma omp target exit data map(release : own_hooks[0:HOOKS]) device(device)
    CHECK(!omp_target_is_present(own_hooks, device));
  }
}
