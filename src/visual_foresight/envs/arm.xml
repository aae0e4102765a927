<mujoco model="arm">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>
  <size memory="256K"/>
  <statistic extent="1" center="0 0.3 0"/>

  <!-- Shadows and fine meshes would slow a software renderer severalfold. -->
  <visual>
    <global offwidth="96" offheight="96"/>
    <quality shadowsize="0" offsamples="4" numslices="12" numstacks="2" numquads="1"/>
    <headlight active="0"/>
    <map znear="0.1" zfar="3"/>
  </visual>

  <asset>
    <!-- arm.py paints the wood. -->
    <texture name="wood" type="2d" builtin="flat" width="128" height="128"/>
    <material name="wood" texture="wood" specular="0"/>
  </asset>

  <default>
    <!-- Only the pairs under <contact> collide. -->
    <geom contype="0" conaffinity="0" rgba="0.8 0.82 0.85 1"/>
    <joint axis="0 0 1" armature="0.01"/>
    <!-- A control of 1 asks for 1 rad/s. -->
    <velocity kv="20" ctrlrange="-1 1" forcerange="-10 10"/>
    <default class="motor">
      <geom type="cylinder" rgba="0.2 0.3 0.5 1"/>
    </default>
  </default>

  <worldbody>
    <light directional="true" castshadow="false" specular="0 0 0"/>
    <camera pos="0 0.8 0.76" xyaxes="-1 0 0 0 -0.79 0.61" fovy="36"/>
    <geom name="table" type="plane" pos="0 0.1 0" size="0.6 0.6 1" material="wood" rgba="1 1 1 1"/>
    <geom class="motor" fromto="0 0 0 0 0 0.135" size="0.035"/>

    <body name="upper_arm" pos="0 0 0.15">
      <joint name="shoulder" range="-1.3 2.1"/>
      <geom type="cylinder" size="0.03 0.015"/>
      <geom type="box" pos="0.14 0 0" size="0.14 0.016 0.01"/>
      <body name="forearm" pos="0.28 0 -0.025">
        <joint name="elbow" range="0.4 2.8"/>
        <geom class="motor" fromto="0 0 -0.012 0 0 0.045" size="0.022"/>
        <geom type="box" pos="0.14 0 0" size="0.14 0.011 0.008"/>
        <geom class="motor" fromto="0.28 0 -0.012 0.28 0 0.018" size="0.015"/>
        <geom type="cylinder" fromto="0.28 0 -0.11 0.28 0 0" size="0.006" rgba="0.15 0.15 0.15 1"/>
        <geom name="tip" type="sphere" pos="0.28 0 -0.112" size="0.012" rgba="0.15 0.15 0.15 1"/>
      </body>
    </body>

    <body name="puck" pos="0 0.3 0.015">
      <freejoint name="puck"/>
      <geom name="puck" type="cylinder" size="0.03 0.015" mass="0.1" rgba="0.75 0.22 0.18 1"/>
    </body>

    <body name="goal" mocap="true">
      <geom type="cylinder" size="0.055 0.001" rgba="0.3 0.6 0.35 1"/>
    </body>
  </worldbody>

  <contact>
    <pair geom1="table" geom2="puck" friction="0.5 0.5"/>
    <pair geom1="tip" geom2="puck" friction="0.3 0.3"/>
  </contact>

  <actuator>
    <velocity joint="shoulder"/>
    <velocity joint="elbow"/>
  </actuator>
</mujoco>
