// Constructs in loops. After a few rounds they take the quick rules, and their temporaries rest in the table between uses.
#include "cases.h"

enum { ROUNDS = 200, LENGTH = 64 };

CASE(a_temporary_is_absent_between_uses_and_filled_afresh) {
  int in[4] = {0}, out[4] = {0};
  for (int round = 0; round < ROUNDS; round++) {
    in[2] = round;
#pragma omp target map(to : in) map(from : out)
    out[2] = in[2]++ + 1;
    EXPECT(out[2], round + 1);
    EXPECT(in[2], round);
    if (round % 7 == 0) CHECK(!PRESENT(in) && !PRESENT(out + 3));
    if (round % 11 == 0) {
      out[2] = -1;
#pragma omp target update from(out)
#pragma omp target exit data map(from : out)
      EXPECT(out[2], -1);
    }
  }
}

CASE(temporaries_overlap_their_predecessors) {
  int *values = zeroed_ints(LENGTH), expected[LENGTH] = {0};
  unsigned random = 1;
  for (int round = 0; round < 10 * ROUNDS; round++) {
    random = random * 1664525 + 1013904223;
    int first = (random >> 8) % 4 * 8, count = 1 + (random >> 16) % 3 * 12, marker = 0;
#pragma omp target map(tofrom : values[first : count]) map(to : marker)
    for (int i = first; i < first + count; i++) values[i] += ++marker;
    for (int i = 0; i < count; i++) expected[first + i] += i + 1;
    EXPECT(marker, 0);
  }
  CHECK(!memcmp(values, expected, sizeof expected));
}

CASE(a_pointer_finds_the_section_that_reaches_out_to_it) {
  int *values = sequence(LENGTH, 0);
  for (int round = 0; round < ROUNDS; round++) {
    int seen = 0;
    uintptr_t address = 0;
#pragma omp target data map(to : values[8 : 4])
    {
#pragma omp target map(from : seen)
      seen = values[9]++;
    }
    EXPECT(seen, 9);
    // Now it leads nowhere, and keeps its value.
#pragma omp target map(from : address)
    address = (uintptr_t)values;
    CHECK(address == (uintptr_t)values);
  }
}

typedef struct {
  int before, *data, after;
} Holder;

CASE(a_temporary_struct_is_attached_to_changing_data) {
  int *resident = sequence(LENGTH, 0), *passing = sequence(LENGTH, 1000);
#pragma omp target enter data map(to : resident[0 : LENGTH])
  for (int round = 0; round < ROUNDS; round++) {
    int *data = round % 3 ? resident : passing;
    Holder holder = {round, data, 0};
#pragma omp target map(tofrom : holder, holder.data[0 : LENGTH])
    holder.after = holder.before + ++holder.data[1];
    CHECK(holder.data == data);
    EXPECT(holder.after, round + (round % 3 ? 1 + round - round / 3 : 1002 + round / 3));
  }
  EXPECT(resident[1], 1);
}

CASE(members_keep_their_own_directions) {
  for (int round = 0; round < ROUNDS; round++) {
    Holder holder = {round, NULL, -1};
#pragma omp target map(to : holder.before) map(from : holder.after)
    holder.after = ++holder.before;
    CHECK(holder.before == round && holder.after == round + 1 && !holder.data);
  }
}

CASE(always_delete_and_private_copies) {
  int shared[2] = {0}, own[3] = {5, 6, 7};
  for (int round = 0; round < ROUNDS; round++) {
#pragma omp target enter data map(to : shared)
#pragma omp target enter data map(to : shared)
    shared[0] = round;
#pragma omp target map(always, tofrom : shared) firstprivate(own)
    shared[1] = shared[0] + own[2]++;
    EXPECT(shared[1], round + 7);
#pragma omp target
    shared[1] = -1;
#pragma omp target exit data map(delete : shared)
    EXPECT(shared[1], round + 7);
    if (round % 5 == 0) CHECK(!PRESENT(shared));
  }
}

CASE(a_temporarys_place_can_be_associated_and_paused) {
  int value = 0, *block = omp_target_alloc(sizeof value, DEVICE);
  for (int round = 0; round < ROUNDS; round++) {
#pragma omp target map(tofrom : value)
    value++;
    if (round % 20 == 9) EXPECT(omp_pause_resource(omp_pause_soft, DEVICE), 0);
    if (round % 20 != 19) continue;
    EXPECT(omp_target_associate_ptr(&value, block, sizeof value, 0, DEVICE), 0);
#pragma omp target map(tofrom : value)
    value = -1;
    EXPECT(omp_target_disassociate_ptr(&value, DEVICE), 0);
  }
  EXPECT(value, ROUNDS);
  omp_target_free(block, DEVICE);
}

// NEEDS: mistake
// EXIT: abort
// STDERR: ^omptarget message: && 'present'
// STDERR: {fatal}
CASE(a_former_temporary_is_not_present) {
  int value = 0;
  for (int round = 0; round < ROUNDS; round++) {
#pragma omp target map(tofrom : value)
    value++;
  }
#pragma omp target map(present, tofrom : value)
  value++;
}
