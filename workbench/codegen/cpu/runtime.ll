; What all generated programs share. `runtime.py` fills in the placeholders.

; NumPy's array object, which its C interface fixes: the header of every Python object, then data,
; ndim, shape, strides, base, dtype and flags. A NumPy scalar has its value where the data would be.
%Array = type { [${header_words} x ptr], ptr, i32, ptr, ptr, ptr, ptr, i32 }

; A built-in function of Python: call(table, workspace, server, *arrays).
; The table holds the program and whether it is worth releasing the GIL. For each array it then has
; the scalar type that may stand for it, its dtype, its ndim, and a size and a stride for each axis.
define ptr @call(ptr %self, ptr %args, i64 %count) nounwind {
start:
  %given = load [3 x ptr], ptr %args
  %table.array = extractvalue [3 x ptr] %given, 0
  %table.at = getelementptr %Array, ptr %table.array, i32 0, i32 1
  %table = load ptr, ptr %table.at
  %workspace.array = extractvalue [3 x ptr] %given, 1
  %workspace.at = getelementptr %Array, ptr %workspace.array, i32 0, i32 1
  %workspace = load ptr, ptr %workspace.at
  %server = extractvalue [3 x ptr] %given, 2
  store ptr %server, ptr %workspace
  %first = getelementptr i64, ptr %table, i64 2
  br label %next_array
next_array:
  %number = phi i64 [3, %start], [%number.next, %accept]
  %entry = phi ptr [%first, %start], [%entry.next, %accept]
  %all_bound = icmp eq i64 %number, %count
  br i1 %all_bound, label %run, label %check_type
check_type:
  %expected = load { ptr, ptr, i64 }, ptr %entry
  %scalar_type = extractvalue { ptr, ptr, i64 } %expected, 0
  %ndim = extractvalue { ptr, ptr, i64 } %expected, 2
  %axes = getelementptr i64, ptr %entry, i64 3
  %object.at = getelementptr ptr, ptr %args, i64 %number
  %object = load ptr, ptr %object.at
  %payload = getelementptr %Array, ptr %object, i32 0, i32 1
  %type.at = getelementptr ptr, ptr %payload, i64 -1
  %type = load ptr, ptr %type.at
  %is_scalar = icmp eq ptr %type, %scalar_type
  br i1 %is_scalar, label %accept, label %check_array
check_array:
  %is_array = icmp eq ptr %type, inttoptr (i64 ${ndarray} to ptr)
  br i1 %is_array, label %check_fields, label %mismatch
check_fields:
  %array = load %Array, ptr %object
  %data = extractvalue %Array %array, 1
  %its.ndim32 = extractvalue %Array %array, 2
  %shape = extractvalue %Array %array, 3
  %strides = extractvalue %Array %array, 4
  %its.dtype = extractvalue %Array %array, 6
  %flags = extractvalue %Array %array, 7
  %dtype = extractvalue { ptr, ptr, i64 } %expected, 1
  %its.ndim = sext i32 %its.ndim32 to i64
  %aligned.bit = and i32 %flags, 256
  %aligned = icmp ne i32 %aligned.bit, 0
  %same.dtype = icmp eq ptr %its.dtype, %dtype
  %same.ndim = icmp eq i64 %its.ndim, %ndim
  %same.kind = and i1 %same.dtype, %same.ndim
  %fits = and i1 %same.kind, %aligned
  br i1 %fits, label %next_axis, label %mismatch
next_axis:
  %axis = phi i64 [0, %check_fields], [%axis.next, %check_axis]
  %all_checked = icmp eq i64 %axis, %ndim
  br i1 %all_checked, label %accept, label %check_axis
check_axis:
  %pair.at = getelementptr [2 x i64], ptr %axes, i64 %axis
  %pair = load [2 x i64], ptr %pair.at
  %size = extractvalue [2 x i64] %pair, 0
  %stride = extractvalue [2 x i64] %pair, 1
  %its.size.at = getelementptr i64, ptr %shape, i64 %axis
  %its.size = load i64, ptr %its.size.at
  %its.stride.at = getelementptr i64, ptr %strides, i64 %axis
  %its.stride = load i64, ptr %its.stride.at
  %same.size = icmp eq i64 %its.size, %size
  %same.stride = icmp eq i64 %its.stride, %stride
  %never_steps = icmp eq i64 %size, 1
  %good.stride = or i1 %same.stride, %never_steps
  %good.axis = and i1 %same.size, %good.stride
  %axis.next = add i64 %axis, 1
  br i1 %good.axis, label %next_axis, label %mismatch
accept:
  %address = phi ptr [%payload, %check_type], [%data, %next_axis]
  %slot = sub i64 %number, 2
  %slot.at = getelementptr ptr, ptr %workspace, i64 %slot
  store ptr %address, ptr %slot.at
  %number.next = add i64 %number, 1
  %entry.next = getelementptr [2 x i64], ptr %axes, i64 %ndim
  br label %next_array
run:
  %head = load { ptr, i64 }, ptr %table
  %program = extractvalue { ptr, i64 } %head, 0
  %length = extractvalue { ptr, i64 } %head, 1
  %is_long = icmp ne i64 %length, 0
  br i1 %is_long, label %run_freely, label %run_at_once
run_freely:
  %thread = call ptr @PyEval_SaveThread()
  %status.free = call i64 %program(ptr %workspace)
  call void @PyEval_RestoreThread(ptr %thread)
  br label %ended
run_at_once:
  %status.held = call i64 %program(ptr %workspace)
  br label %ended
mismatch:
  br label %ended
ended:
  %status = phi i64 [%status.free, %run_freely], [%status.held, %run_at_once], [${mismatch}, %mismatch]
  %has_raised = icmp slt i64 %status, 0
  br i1 %has_raised, label %raised, label %answer
answer:
  %result = call ptr @PyLong_FromLongLong(i64 %status)
  ret ptr %result
raised:
  ret ptr null
}

; Calls server(request) in Python. Gives the integer that it returns, or -1 if it raises.
@one_integer = private constant [2 x i8] c"L\00"
define i64 @serve(ptr %workspace, i64 %request) nounwind {
start:
  %server = load ptr, ptr %workspace
  %gil = call i32 @PyGILState_Ensure()
  %reply = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %server, ptr @one_integer, i64 %request)
  %has_raised = icmp eq ptr %reply, null
  br i1 %has_raised, label %done, label %read
read:
  %answer = call i64 @PyLong_AsLongLong(ptr %reply)
  call void @Py_DecRef(ptr %reply)
  br label %done
done:
  %status = phi i64 [-1, %start], [%answer, %read]
  call void @PyGILState_Release(i32 %gil)
  ret i64 %status
}

; The pool of threads. `tickets` is the range of tasks that nobody has taken: its start in the low
; half, and its end in the high half. The caller takes tasks too, so it never waits for a worker
; to wake, and needs none at all.
%Worker = type { i64, ptr }  ; whether it sleeps, and the lock that it sleeps on
;              tickets, finished, kernel, arguments, is_taken, worker count, workers
%Pool = type { i64,     i64,      ptr,    ptr,       i64,      i64,          [0 x %Worker] }
@pool = external global %Pool

; Runs tasks until none are left, and tells whether there were any. The caller takes them from the
; start and workers from the end, so that data tends to stay in the cache of one core.
define internal i1 @take_tasks(i1 %from_end) nounwind {
start:
  br label %look
look:
  %found = phi i1 [false, %start], [%found, %claim], [true, %run]
  %tickets = load atomic i64, ptr @pool monotonic, align 8
  %low = and i64 %tickets, 4294967295
  %high = lshr i64 %tickets, 32
  %any = icmp ult i64 %low, %high
  br i1 %any, label %claim, label %done
claim:
  %change = select i1 %from_end, i64 -4294967296, i64 1
  %fewer = add i64 %tickets, %change
  %attempt = cmpxchg ptr @pool, i64 %tickets, i64 %fewer acquire monotonic
  %is_ours = extractvalue { i64, i1 } %attempt, 1
  br i1 %is_ours, label %run, label %look
run:
  %last = sub i64 %high, 1
  %task = select i1 %from_end, i64 %last, i64 %low
  %kernel = load ptr, ptr getelementptr (%Pool, ptr @pool, i32 0, i32 2)
  %arguments = load ptr, ptr getelementptr (%Pool, ptr @pool, i32 0, i32 3)
  call void %kernel(ptr %arguments, i64 %task)
  atomicrmw add ptr getelementptr (%Pool, ptr @pool, i32 0, i32 1), i64 1 release
  br label %look
done:
  ret i1 %found
}

; Runs kernel(arguments, task) for each task. If another thread has the pool, it does so alone.
define void @in_parallel(ptr %kernel, ptr %arguments, i64 %tasks) nounwind {
start:
  %was_taken = atomicrmw xchg ptr getelementptr (%Pool, ptr @pool, i32 0, i32 4), i64 1 acquire
  %is_ours = icmp eq i64 %was_taken, 0
  br i1 %is_ours, label %offer, label %alone
alone:
  %task = phi i64 [0, %start], [%task.next, %alone]
  call void %kernel(ptr %arguments, i64 %task)
  %task.next = add i64 %task, 1
  %more = icmp ult i64 %task.next, %tasks
  br i1 %more, label %alone, label %done
offer:
  store atomic i64 0, ptr getelementptr (%Pool, ptr @pool, i32 0, i32 1) monotonic, align 8
  store ptr %kernel, ptr getelementptr (%Pool, ptr @pool, i32 0, i32 2)
  store ptr %arguments, ptr getelementptr (%Pool, ptr @pool, i32 0, i32 3)
  %tickets = shl i64 %tasks, 32
  store atomic i64 %tickets, ptr @pool release, align 8
  %workers = load i64, ptr getelementptr (%Pool, ptr @pool, i32 0, i32 5)
  %spare = sub i64 %tasks, 1
  %wanted = call i64 @llvm.umin(i64 %workers, i64 %spare)
  br label %next_worker
next_worker:
  %number = phi i64 [0, %offer], [%number.next, %nudge], [%number.next, %wake]
  %all_awake = icmp eq i64 %number, %wanted
  br i1 %all_awake, label %work, label %nudge
nudge:
  %worker = getelementptr %Pool, ptr @pool, i32 0, i32 6, i64 %number
  %slept = atomicrmw xchg ptr %worker, i64 0 acq_rel
  %must_wake = icmp ne i64 %slept, 0
  %number.next = add i64 %number, 1
  br i1 %must_wake, label %wake, label %next_worker
wake:
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %next_worker
work:
  call i1 @take_tasks(i1 false)
  br label %check
wait:
  ${pause}
  br label %check
check:
  %finished = load atomic i64, ptr getelementptr (%Pool, ptr @pool, i32 0, i32 1) acquire, align 8
  %all_finished = icmp eq i64 %finished, %tasks
  br i1 %all_finished, label %give_back, label %wait
give_back:
  store atomic i64 0, ptr getelementptr (%Pool, ptr @pool, i32 0, i32 4) release, align 8
  br label %done
done:
  ret void
}

; A worker watches for tasks for a fraction of a millisecond, and then leaves its core to others.
define void @work(ptr %worker) nounwind {
start:
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %lock = load ptr, ptr %lock.at
  br label %watch
watch:
  %idle = phi i64 [0, %start], [%idle.next, %watch], [0, %sleep]
  %found = call i1 @take_tasks(i1 true)
  ${pause}
  %longer = add i64 %idle, 1
  %idle.next = select i1 %found, i64 0, i64 %longer
  %is_tired = icmp ugt i64 %idle.next, ${patience}
  br i1 %is_tired, label %sleep, label %watch
sleep:
  store atomic i64 1, ptr %worker release, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %watch
}

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyLong_FromLongLong(i64)
declare i64 @PyLong_AsLongLong(ptr)
declare void @Py_DecRef(ptr)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
