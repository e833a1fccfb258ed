corral_layer(runtime
  SOURCES
    abstract_name.cpp background.cpp channel.cpp config.cpp connection.cpp environment.cpp error.cpp
    error_stream.cpp event_loop.cpp fd.cpp files.cpp json.cpp limits.cpp loop_socket.cpp node_connection.cpp
    open_folder.cpp poller.cpp shared_memory.cpp text.cpp transport.cpp value.cpp
    process/child.cpp process/foreground.cpp process/keeper.cpp process/launcher.cpp
    process/launcher_client.cpp process/output.cpp process/spawn.cpp process/sweep.cpp
    wire/codec.cpp wire/reader.cpp wire/writer.cpp
  USES PkgConfig::corral_re2 PkgConfig::corral_utf8proc PkgConfig::corral_zmq Threads::Threads)
