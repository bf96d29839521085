// C++: lambdas, `this`, references, templates, and objects that live on the device.
#include "cases.h"

template <typename Body> static void for_each_on_device(int count, Body body) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < count; i++) body(i);
}

CASE(a_lambda_captures_mapped_pointers) {
  int *in = sequence(8, 0), *out = sequence(8, 0), factor = 3;
#pragma omp target data map(to : in[0:8]) map(from : out[0:8])
  {
    for_each_on_device(8, [=](int i) { out[i] = factor * in[i]++; });
    EXPECT(out[7], 7);
  }
  for (int i = 0; i < 8; i++) CHECK(out[i] == 3 * i && in[i] == i);
}

#ifndef FOR_GPU // for which Clang points the closure at the kernel's firstprivate copies
CASE(a_lambda_captures_mapped_variables_by_reference) {
  int total = 1, step = 10;
  auto add = [&]() { total += step; };
#pragma omp target data map(tofrom : total) map(to : step)
  {
    for (int round = 0; round < 2; round++) {
#pragma omp target
      add();
    }
    EXPECT(total, 1);
  }
  EXPECT(total, 21);
  // The host's closure still refers to the host's variables.
  add();
  EXPECT(total, 31);
}
#endif

CASE(a_lambda_keeps_pointers_that_are_not_mapped) {
  int *unmapped = sequence(1, 0);
  uintptr_t seen[1] = {0}, *out = seen;
#pragma omp target data map(from : out[0:1])
  {
    for_each_on_device(1, [=](int) { out[0] = reinterpret_cast<uintptr_t>(unmapped); });
    EXPECT(seen[0], 0);
  }
  EXPECT(seen[0], unmapped);
}

template <typename T> class Array {
public:
  explicit Array(int count) : count(count), values(new T[count]()) {
#pragma omp target enter data map(to : this[0:1])
#pragma omp target enter data map(to : values[0:count])
  }

  ~Array() {
#pragma omp target exit data map(release : values[0:count])
#pragma omp target exit data map(release : this[0:1])
    delete[] values;
  }

  void add(T amount) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < count; i++) values[i] += amount;
  }

  void add_by_lambda(T amount) {
    for_each_on_device(count, [this, amount](int i) { values[i] += amount; });
  }

  void fetch() {
#pragma omp target update from(values[0:count])
  }

  bool has_a_device_address() {
    T *host = values;
    bool differs = false;
#pragma omp target data use_device_ptr(values)
    differs = values != host;
    return differs && values == host;
  }

  int count;
  T *values;
};

CASE(an_object_that_maps_itself) {
  void *object, *values;
  {
    Array<double> array(100);
    array.add(1.5);
    array.add_by_lambda(2);
    CHECK(array.values[99] == 0);
    array.fetch();
    CHECK(array.values[0] == 3.5 && array.values[99] == 3.5);
    object = &array, values = array.values;
  }
  CHECK(!PRESENT(object) && !PRESENT(values));
}

// Clang 19 reads through the device address on the host.
// RELEASES: 13-18 20-
CASE(use_device_ptr_of_a_member) {
  Array<int> array(4);
  CHECK(array.has_a_device_address() && !PRESENT(&failures));
}

static void scale(int (&array)[4], int *&pointer, const int &factor) {
#pragma omp target map(to : array) map(tofrom : pointer[0:4])
  for (int i = 0; i < 4; i++) pointer[i] = array[i] *= factor;
}

CASE(references) {
  int array[4] = {1, 2, 3, 4}, *pointer = sequence(4, 0), *kept = pointer;
  scale(array, pointer, 5);
  CHECK(array[3] == 4 && pointer == kept && pointer[3] == 20 && !PRESENT(pointer));
}

#pragma omp declare target
struct Seeded {
  Seeded() : value(omp_is_initial_device() ? -1 : ++constructed) {}
  int value;
  static int constructed;
};
int Seeded::constructed = 0;
Seeded first, second;
#pragma omp end declare target

CASE(constructors_run_once_on_each_device) {
  CHECK(omp_get_num_devices() > 0);
  for (int round = 0; round < 2; round++)
    for (int device = 0; device < omp_get_num_devices(); device++) {
      int values[3];
#pragma omp target map(from : values) device(device)
      values[0] = first.value, values[1] = second.value, values[2] = Seeded::constructed;
      CHECK(values[0] + values[1] == 3 && values[2] == 2);
    }
  EXPECT(first.value, -1);
}

#pragma omp declare target
int side = 3;
struct Shape {
  virtual int area() const { return 0; }
  virtual int corners() const { return 0; }
};
struct Square : Shape {
  int area() const override { return side * side; }
  int corners() const override { return 4 + side; }
};
#pragma omp end declare target

CASE(virtual_calls_on_an_object_built_on_the_device) {
  int got = 0;
  side = 10;
#pragma omp target map(from : got)
  {
    Square square;
    Shape *volatile shape = &square;
    got = shape->area();
  }
  EXPECT(got, 9);
}

// RELEASES: 23-
// NEEDS: cpu
CASE(virtual_calls_on_a_mapped_object) {
  Square square;
  Shape *volatile hidden = &square;
  Shape *shape = hidden;
  side = 10;
  for (int device = 0; device < 2; device++) {
    int got = 0;
#pragma omp target map(to : square) map(from : got) device(device)
    got = 100 * shape->area() + shape->corners(), side += square.corners();
    EXPECT(got, 907);
  }
  EXPECT(shape->area(), 100);
}
