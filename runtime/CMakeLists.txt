corral_layer(runtime
  SOURCES
    background.cpp channel.cpp config.cpp connection.cpp environment.cpp error.cpp event_loop.cpp
    fd.cpp files.cpp json.cpp loop_socket.cpp poller.cpp shared_memory.cpp text.cpp transport.cpp
    node_connection.cpp value.cpp
    process/child.cpp process/keeper.cpp process/launcher.cpp
    process/launcher_client.cpp process/output.cpp process/spawn.cpp process/sweep.cpp
    wire/codec.cpp wire/reader.cpp wire/writer.cpp
  USES PkgConfig::corral_re2 PkgConfig::corral_utf8proc PkgConfig::corral_zmq Threads::Threads)
