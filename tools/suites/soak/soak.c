// Usage: soak SECONDS SEED LIBRARY...
//
// Runs the workloads in short rounds, each with its own choice of workloads, threads and devices. Between rounds, when
// nothing is mapped, it prints what the process holds. It stops at the first wrong result. tools/soak.py runs it.
#define _GNU_SOURCE
#include "own_data.h"
#include "routines.h"
#include "shared_data.h"
#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

enum { WORKERS = 8, CROWD = 40, ROUND_MILLISECONDS = 50, HANG_SECONDS = 120 };

static char **libraries;
static int library_count;

static void libraries_that_come_and_go(void) {
  int mark = below(library_count);
  void *library = dlopen(libraries[mark], RTLD_NOW);
  if (!library) puts(dlerror()), exit(1);
  int (*mark_on)(int) = (int (*)(int))dlsym(library, "mark_on");
  for (int call = below(4); call > 0; call--) EXPECT(mark_on(any_device()), mark + 1);
  dlclose(library);
}

// Only on the first device, so that the other pools are free to show any growth.
static void pauses(void) {
  EXPECT(omp_pause_resource(omp_pause_soft, 0), 0);
  temporaries_on_the_heap();
}

static void threads_that_come_and_go(void), parallel_regions(void);

#define WORKLOAD(name, weight) {#name, name, weight}
static struct workload {
  const char *name;
  void (*run)(void);
  int weight; // in a round that mixes them all
  atomic_long runs;
} workloads[] = {
    WORKLOAD(threads_that_come_and_go, 1),
    WORKLOAD(parallel_regions, 1),
    // From here on, they start no threads of their own.
    WORKLOAD(nowait_chains, 2),
    WORKLOAD(teams_and_reductions, 1),
    WORKLOAD(pauses, 1),
    // From here on, they do not enter libomp.
    WORKLOAD(temporaries_on_the_stack, 20),
    WORKLOAD(temporaries_on_the_heap, 20),
    WORKLOAD(resident_data, 20),
    WORKLOAD(many_mappings, 2),
    WORKLOAD(mappers, 8),
    WORKLOAD(shared_resident_data, 20),
    WORKLOAD(shared_passing_data, 20),
    WORKLOAD(tables_that_come_and_go, 10),
    WORKLOAD(mappings_that_change_hands, 20),
    WORKLOAD(blocks_that_change_hands, 20),
    WORKLOAD(attached_pointers, 20),
    WORKLOAD(libraries_that_come_and_go, 1),
};
enum { FIRST_WITHOUT_THREADS = 2, FIRST_WITHOUT_LIBOMP = 5, WORKLOADS = sizeof workloads / sizeof *workloads };

static void run(struct workload *workload) {
  workload->run();
  workload->runs++;
}

static struct workload *any_workload(int from) {
  int total = 0;
  for (int i = from; i < WORKLOADS; i++) total += workloads[i].weight;
  struct workload *workload = workloads + from;
  for (int lot = below(total); lot >= workload->weight; workload++) lot -= workload->weight;
  return workload;
}

static void run_a_few(void *seed, int from) {
  random_state = (uintptr_t)seed;
  for (int count = any_count(3); count > 0; count--) run(any_workload(from));
}

// When a thread that has used libomp ends, libomp stops its helper threads, and the next `nowait` crashes in it.
// So the runtime must not introduce these threads to libomp either.
static void *visit(void *seed) {
  run_a_few(seed, FIRST_WITHOUT_LIBOMP);
  return NULL;
}

// The whole crowd is alive at once, and has more threads than the runtime has lanes.
static pthread_barrier_t crowd_has_gathered;

static void *visit_in_a_crowd(void *seed) {
  visit(seed);
  pthread_barrier_wait(&crowd_has_gathered);
  return visit((char *)seed + 1);
}

static void *any_seed(void) { return (void *)(uintptr_t)below(INT32_MAX); }

static void start_and_join(int count, void *(*function)(void *)) {
  pthread_t threads[count];
  for (int i = 0; i < count; i++)
    if (pthread_create(&threads[i], NULL, function, any_seed()) != 0) puts("no thread could start"), exit(1);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void threads_that_come_and_go(void) {
  static pthread_mutex_t one_crowd = PTHREAD_MUTEX_INITIALIZER;
  if (below(16) == 0 && pthread_mutex_trylock(&one_crowd) == 0) {
    start_and_join(CROWD, visit_in_a_crowd);
    pthread_mutex_unlock(&one_crowd);
  } else {
    start_and_join(1, visit);
  }
}

static void parallel_regions(void) {
  char *seed = any_seed();
#pragma omp parallel num_threads(2)
  run_a_few(seed + omp_get_thread_num(), FIRST_WITHOUT_THREADS);
}

// The round's two workloads, which may be the same; null stands for any.
static struct workload *chosen[2];
static atomic_int places_left;
static atomic_bool is_over;
static pthread_barrier_t start, finish;

static void *work(void *seed) {
  random_state = (uintptr_t)seed;
  for (;;) {
    pthread_barrier_wait(&start);
    int place = places_left--;
    struct workload *own = chosen[place & 1];
    while (place > 0 && !is_over && !failures) run(own ? own : any_workload(0));
    pthread_barrier_wait(&finish);
  }
}

static void interrupt(int signal) { give_way(); }

static void play_round(pthread_t workers[WORKERS]) {
  // Few workloads on one device collide most often.
  device_count = below(2) ? 1 : HOST;
  first_device = below(HOST - device_count + 1);
  chosen[0] = below(3) ? &workloads[below(WORKLOADS)] : NULL;
  chosen[1] = below(2) ? chosen[0] : &workloads[below(WORKLOADS)];
  places_left = below(2) ? WORKERS : 1 + below(3);
  is_over = false;

  prepare_shared_data();
  pthread_barrier_wait(&start);
  // A machine with few cores would seldom stop a thread in the middle of a step. Signals do, at any instruction.
  for (double end = omp_get_wtime() + ROUND_MILLISECONDS / 1e3; omp_get_wtime() < end; usleep(50))
    pthread_kill(workers[below(WORKERS)], SIGUSR1);
  is_over = true;
  pthread_barrier_wait(&finish);
  settle_shared_data();
}

static int entries_of(const char *path) {
  int count = 0;
  DIR *folder = opendir(path);
  for (struct dirent *entry; (entry = readdir(folder));) count += entry->d_name[0] != '.';
  closedir(folder);
  return count;
}

static void print_holdings(const char *phase) {
  long resident_pages = 0, regions = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  EXPECT(fscanf(file, "%*d %ld", &resident_pages), 1);
  file = freopen("/proc/self/maps", "r", file);
  for (int c; (c = getc_unlocked(file)) != EOF;) regions += c == '\n';
  fclose(file);
  struct mallinfo2 heap = mallinfo2();
  printf("holdings %s %ld %zu %d %d %ld\n", phase, resident_pages * sysconf(_SC_PAGESIZE) / 1024,
         (heap.uordblks + heap.hblkhd) / 1024, entries_of("/proc/self/task"), entries_of("/proc/self/fd"), regions);
}

// What the pools and malloc keep for later comes and goes by megabytes, and would hide a slow leak.
static void print_holdings_at_rest(const char *phase) {
  for (int device = 0; device < HOST; device++) omp_pause_resource(omp_pause_soft, device);
  malloc_trim(0);
  print_holdings(phase);
}

static void stop_if_wrong(void) {
  if (!failures) return;
  printf("the round had %s and %s, on %d devices from %d\n", chosen[0] ? chosen[0]->name : "any",
         chosen[1] ? chosen[1]->name : "any", device_count, first_device);
  exit(1);
}

static void play_for(double seconds, const char *phase, pthread_t workers[WORKERS]) {
  double end = omp_get_wtime() + seconds;
  do {
    alarm(HANG_SECONDS);
    play_round(workers);
    stop_if_wrong();
    print_holdings(phase);
  } while (omp_get_wtime() < end);
}

int main(int argc, char **argv) {
  if (argc < 4 || HOST < 2 || HOST > MOST_DEVICES) {
    printf("usage: soak SECONDS SEED LIBRARY..., with 2 to %d devices\n", MOST_DEVICES);
    return 2;
  }
  double seconds = atof(argv[1]);
  random_state = strtoull(argv[2], NULL, 10);
  libraries = argv + 3, library_count = argc - 3;
  setvbuf(stdout, NULL, _IOLBF, 0);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);
  pthread_barrier_init(&crowd_has_gathered, NULL, CROWD);

  // The runtime is first used by one thread, as in most programs. However short the soak, each workload runs.
  alarm(HANG_SECONDS);
  device_count = HOST;
  prepare_shared_data();
  for (int i = WORKLOADS - 1; i >= 0; i--) run(&workloads[i]);
  settle_shared_data();

  pthread_t workers[WORKERS];
  pthread_barrier_init(&start, NULL, WORKERS + 1);
  pthread_barrier_init(&finish, NULL, WORKERS + 1);
  for (int i = 0; i < WORKERS; i++) pthread_create(&workers[i], NULL, work, any_seed());

  play_for(seconds / 3, "warm-up", workers);
  print_holdings_at_rest("warm");
  play_for(seconds / 3, "middle", workers);
  play_for(seconds / 3, "late", workers);
  print_holdings_at_rest("end");
  for (int i = 0; i < WORKLOADS; i++) printf("runs %s %ld\n", workloads[i].name, workloads[i].runs);
  ROUTINE(ompx_dump_mapping_tables)();
  return failures != 0;
}
